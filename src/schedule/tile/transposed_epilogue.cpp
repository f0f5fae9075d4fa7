// Each warp transposes its sums in shared memory of its own, a piece at a time.
#include "schedule/tile/epilogue.h"

namespace braze::schedule {
namespace {

using loops::BufferId;
using loops::FragmentLayout;
using loops::Space;

/// A warp stages a square of sums at a time: all its columns, in so many rows.
constexpr int piece_side = 16;
/// With it, the threads of a warp store to different banks.
constexpr int piece_pitch = piece_side + 4;

}  // namespace

std::int64_t transposed_staging_bytes(const MatrixTiling& tiling) {
  return static_cast<std::int64_t>(size_of(f32)) * tiling.sums.rows.warps * piece_side *
         piece_pitch;
}

void finish_transposed_tile(KernelBuilder& builder, const Contraction& contraction,
                            const MatrixTiling& tiling, const TileOrigin& origin, BufferId sums) {
  const FragmentLayout& layout = tiling.sums;
  const int threads = layout.warp_threads();
  const Expr thread = loops::thread_index();
  const BufferId staging = builder.allocate("staging", Space::shared, f32,
                                            transposed_staging_bytes(tiling) / size_of(f32));
  const auto staged = [&](const Expr& row, const Expr& column) {
    return loops::Access{staging, (thread / threads * piece_side + row) * piece_pitch + column};
  };

  const auto stage = [&](int piece) {
    const int slots = piece_side / layout.columns.threads;
    for (int i = 0; i < layout.rows.slots(); ++i) {
      for (int j = 0; j < slots; ++j) {
        builder.store(staged(layout.column_of(thread, j), layout.row_of(thread % threads, i)),
                      builder.load({sums, layout.slot(i, piece * slots + j)}));
      }
    }
  };

  const int lanes = tiling.result_lanes;
  const auto finish = [&](const Expr& piece, const Expr& first) {
    const Expr place = first + thread % threads * lanes;
    Contraction::Sums run = {
        results_at(contraction, origin, piece * piece_side + place / piece_side,
                   thread / threads * piece_side + place % piece_side, lanes),
        builder.load(staged(place / piece_side, place % piece_side), lanes)};
    if (const auto& bias = contraction.epilogue.bias) {
      run.values =
          builder.apply(ScalarOp::add, {run.values, builder.cast(bias(builder, run.run), f32)});
    }
    contraction.epilogue.finish(builder, {&run, 1});
  };

  // After it, the staging may lie where the pipeline's tiles did.
  builder.barrier();
  const int pieces = tiling.rows() / piece_side;
  builder.loop(0, pieces, 1, [&](const Expr& piece) {
    // Registers can only be named by constants.
    for (int each = 0; each < pieces; ++each) {
      builder.when(equal(piece, each), [&] { stage(each); });
    }
    builder.barrier(threads);
    builder.loop(0, piece_side * piece_side, threads * lanes,
                 [&](const Expr& first) { finish(piece, first); });
    builder.barrier(threads);
  });
}

}  // namespace braze::schedule
