// Each warp passes its sums through shared memory of its own, a piece at a time. That widens the
// runs, and lets a loop finish them, which compiles far sooner than a copy of the epilogue for each
// register and stays in the instruction cache.
#include "schedule/tile/epilogue.h"

#include <algorithm>
#include <numeric>

namespace braze::schedule {
namespace {

using loops::BufferId;
using loops::FragmentLayout;
using loops::Space;

/// A thread's share of a piece: four of the widest accesses. After tensor cores it finishes them at
/// once, so that the few warps of a unit keep memory busy. Other main loops are long enough to hide
/// an epilogue, and take one run at a time.
constexpr int piece_bytes = 64;
constexpr int runs_in_flight = 4;

/// A row of a piece of 16-bit results is then a whole cache line.
constexpr int max_piece_columns = 64;

/// What a thread of a warpgroup can hold besides the values that it computes with: its results,
/// and the streams of two turns.
constexpr int held_bytes = 176 * 4;

/// What one prefetch brings to NVIDIA's L2 cache.
constexpr int prefetch_bytes = 64;

int greatest_divisor(int number, int limit) {
  int divisor = std::clamp(limit, 1, number);
  while (number % divisor != 0) {
    --divisor;
  }
  return divisor;
}

DType staged_type(const Contraction& contraction) {
  return contraction.epilogue.rounds ? contraction.type : compute_type(contraction.type);
}

/// Some slots of rows by some of columns, from each of a warp's threads. In shared memory it has a
/// row for each slot and thread, in that order, with the parts side by side.
struct Piece {
  Piece(const MatrixTiling& tiling, DType type) : layout(tiling.places()), type(type) {
    const int bytes = static_cast<int>(size_of(type));
    const loops::Spread& across = layout.columns;
    const int stored = across.threads * across.run;
    if (tiling.finishes_rows) {
      column_slots = across.slots();
    } else {
      column_slots = std::gcd(across.repeats, std::max(max_piece_columns / stored, 1)) * across.run;
      row_slots =
          greatest_divisor(layout.rows.slots(), piece_bytes / bytes / tiling.parts / column_slots);
    }
    lanes = std::gcd(tiling.result_lanes, row_slots * column_slots);
    runs_in_turn =
        greatest_divisor(runs(), tiling.finishes_rows       ? runs()
                                 : tiling.uses_tensor_cores ? runs_in_flight / tiling.parts
                                                            : 1);

    // The padding moves each row to the banks after those that a store to the last one takes.
    pitch =
        tiling.parts * columns() + std::max(stored, tiling.result_lanes) % (bank_row_bytes / bytes);
  }

  int rows() const { return row_slots * layout.rows.threads; }
  int columns() const { return column_slots * layout.columns.threads; }
  int runs() const { return row_slots * column_slots / lanes; }
  int pieces_across() const { return layout.columns.slots() / column_slots; }
  int count() const { return layout.rows.slots() / row_slots * pieces_across(); }
  int staged_elements() const { return layout.threads() / layout.warp_threads() * rows() * pitch; }

  FragmentLayout layout;
  DType type;
  /// Of a run. A narrow tile with many parts may give a thread fewer than the tiling wants.
  int lanes;
  /// How many of a thread's runs the epilogue gets at once.
  int runs_in_turn;
  int row_slots = 1;
  int column_slots;
  int pitch;
};

class Finisher {
 public:
  Finisher(KernelBuilder& builder, const Contraction& contraction, const MatrixTiling& tiling,
           const TileOrigin& origin)
      : builder_(builder),
        contraction_(contraction),
        tiling_(tiling),
        origin_(origin),
        layout_(tiling.places()),
        piece_(tiling, staged_type(contraction)),
        lane_(loops::thread_index() % layout_.warp_threads()),
        warp_(loops::thread_index() / layout_.warp_threads()),
        staging_(
            builder.allocate("staging", Space::shared, piece_.type, piece_.staged_elements())) {}

  void run(BufferId sums) {
    const BufferId results = rounded(sums);
    // After it, the staging may lie where the pipeline's tiles did.
    builder_.barrier();
    start_streams();
    builder_.loop(0, piece_.count(), 1, [&](const Expr& piece) {
      // Registers can only be named by constants.
      for (int each = 0; each < piece_.count(); ++each) {
        builder_.when(equal(piece, each), [&] {
          for (int part = 0; part < tiling_.parts; ++part) {
            stage(results, each, part);
          }
        });
      }
      builder_.barrier(layout_.warp_threads());
      finish(piece);
      builder_.barrier(layout_.warp_threads());
    });
  }

 private:
  /// Rounding all of them first leaves the epilogue half of their registers.
  BufferId rounded(BufferId sums) {
    if (piece_.type == compute_type(contraction_.type)) {
      return sums;
    }
    const int run = layout_.columns.run;
    const BufferId results = builder_.allocate_fragments("results", piece_.type, tiling_.sums);
    for (int slot = 0; slot < tiling_.sums.slots(); slot += run) {
      builder_.store({results, slot}, builder_.cast(builder_.load({sums, slot}, run), piece_.type));
    }
    return results;
  }

  loops::Access staged(int part, const Expr& row, const Expr& column) const {
    return {staging_,
            (warp_ * piece_.rows() + row) * piece_.pitch + part * piece_.columns() + column};
  }

  void stage(BufferId results, int piece, int part) {
    const auto& [rows, columns] = layout_;
    const int first_row = piece / piece_.pieces_across() * piece_.row_slots;
    const int first_column = piece % piece_.pieces_across() * piece_.column_slots;
    for (int i = 0; i < piece_.row_slots; ++i) {
      for (int j = 0; j < piece_.column_slots; j += columns.run) {
        builder_.store(
            staged(part, i * rows.threads + lane_ / columns.threads,
                   columns.position(0, lane_ % columns.threads, j)),
            builder_.load({results, tiling_.slot_of(part, first_row + i, first_column + j)},
                          columns.run));
      }
    }
  }

  /// Where one of the thread's runs lies in a staged piece.
  std::pair<Expr, Expr> place_of(const Expr& own) const {
    if (const int team = layout_.columns.threads; tiling_.finishes_rows) {
      return {lane_ / team, (own * team + lane_ % team) * piece_.lanes};
    }
    const Expr run = own * layout_.warp_threads() + lane_;
    const int in_row = piece_.columns() / piece_.lanes;
    return {run / in_row, run % in_row * piece_.lanes};
  }

  Contraction::Run run_at(const Expr& piece, const Expr& own) const {
    const auto& [rows, columns] = layout_;
    const auto [row, column] = place_of(own);
    const Expr slot = piece / piece_.pieces_across() * piece_.row_slots + row / rows.threads;
    const Expr i = rows.position(warp_ / columns.warps, row % rows.threads, slot);
    const Expr j = warp_ % columns.warps * (columns.extent() / columns.warps) +
                   piece % piece_.pieces_across() * piece_.columns() + column;
    return results_at(contraction_, origin_, i, j, piece_.lanes);
  }

  /// A warpgroup's warp has its scheduler to itself, and nothing else hides the wait for a load.
  /// So if there are registers for it, each turn loads the streams of the next.
  void start_streams() {
    const std::vector<DType>& types = contraction_.epilogue.streams.types;
    std::size_t bytes = tiling_.sums.slots() * size_of(piece_.type);
    for (const DType type : types) {
      bytes += 2 * piece_.runs_in_turn * piece_.lanes * size_of(type);
    }
    if (!contraction_.boxes || types.empty() || bytes > held_bytes) {
      return;
    }

    ahead_.resize(piece_.runs_in_turn);
    for (std::vector<BufferId>& buffers : ahead_) {
      for (const DType type : types) {
        buffers.push_back(builder_.allocate("ahead", Space::local, type, piece_.lanes));
      }
    }
    load_streams(0);
  }

  /// For the turn that starts with this one of the thread's runs in all pieces.
  void load_streams(const Expr& first) {
    const Expr piece = first / piece_.runs();
    for (int each = 0; each < std::ssize(ahead_); ++each) {
      Contraction::Run run = run_at(piece, first % piece_.runs() + each);
      run.exists = both(run.exists, less(piece, piece_.count()));
      const std::vector<Value> values = contraction_.epilogue.streams.load(builder_, run);
      for (std::size_t i = 0; i < values.size(); ++i) {
        builder_.store({ahead_[each][i]}, values[i]);
      }
    }
  }

  void finish(const Expr& piece) {
    const int lanes = piece_.lanes;
    const int together = piece_.runs_in_turn;
    builder_.loop(0, piece_.runs(), together, [&](const Expr& first) {
      std::vector<Contraction::Sums> sums;
      for (int each = 0; each < together; ++each) {
        const auto [row, column] = place_of(first + each);
        const Contraction::Run run = run_at(piece, first + each);
        for (int part = 0; part < tiling_.parts; ++part) {
          sums.push_back({run, builder_.load(staged(part, row, column), lanes)});
        }
      }
      for (std::size_t each = 0; each < ahead_.size(); ++each) {
        for (const BufferId buffer : ahead_[each]) {
          sums[each].streamed.push_back(builder_.load({buffer}, lanes));
        }
      }
      load_streams(piece * piece_.runs() + first + together);
      contraction_.epilogue.finish(builder_, sums);
    });
  }

  KernelBuilder& builder_;
  const Contraction& contraction_;
  const MatrixTiling& tiling_;
  const TileOrigin& origin_;
  /// Of one part.
  const FragmentLayout layout_;
  const Piece piece_;
  const Expr lane_;
  const Expr warp_;
  const BufferId staging_;
  /// For each run of the next turn, a buffer for each stream. Empty if they are not loaded ahead.
  std::vector<std::vector<BufferId>> ahead_;
};

}  // namespace

std::int64_t staging_bytes(const MatrixTiling& tiling, DType type) {
  const Piece piece(tiling, type);
  return piece.staged_elements() * static_cast<std::int64_t>(size_of(piece.type));
}

std::optional<ColumnShare> column_share(const Contraction& contraction,
                                        const MatrixTiling& tiling) {
  const Piece piece(tiling, staged_type(contraction));
  const int apart = piece.columns() / piece.lanes;
  const int threads = piece.layout.warp_threads() / apart;
  if (threads * apart != piece.layout.warp_threads()) {
    return std::nullopt;
  }
  return ColumnShare{threads, apart, threads * piece.runs_in_turn};
}

void prefetch_tile(KernelBuilder& builder, const Contraction& contraction,
                   const MatrixTiling& tiling, const TileOrigin& origin) {
  if (!contraction.epilogue.streams.prefetch || !tiling.uses_tensor_cores) {
    return;
  }
  const int lanes = prefetch_bytes / static_cast<int>(size_of(contraction.type));
  const int in_row = (tiling.columns() + lanes - 1) / lanes;
  builder.loop(loops::thread_index(), tiling.rows() * in_row, tiling.sums.threads(),
               [&](const Expr& number) {
                 const Contraction::Run run =
                     results_at(contraction, origin, number / in_row, number % in_row * lanes, 1);
                 builder.when(run.exists,
                              [&] { contraction.epilogue.streams.prefetch(builder, run); });
               });
}

void finish_tile(KernelBuilder& builder, const Contraction& contraction, const MatrixTiling& tiling,
                 const TileOrigin& origin, BufferId sums) {
  const FragmentLayout& layout = tiling.sums;
  if (layout.slots() > 1) {
    Finisher(builder, contraction, tiling, origin).run(sums);
    return;
  }

  const Expr thread = loops::thread_index();
  const Contraction::Sums only = {
      results_at(contraction, origin, layout.row_of(thread, 0), layout.column_of(thread, 0), 1),
      builder.load({sums, 0})};
  contraction.epilogue.finish(builder, {&only, 1});
}

}  // namespace braze::schedule
