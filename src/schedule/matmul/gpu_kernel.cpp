#include "schedule/matmul/kernels.h"
#include "schedule/tile/epilogue.h"
#include "schedule/tile/packed_weights.h"

namespace braze::schedule {
namespace {

TileOrigin origin_of(KernelBuilder& builder, const Contraction& contraction,
                     const MatrixTiling& tiling, const Expr& band, const Expr& tile) {
  const Expr down = ceil_div(contraction.m, tiling.rows());
  const Expr across = ceil_div(contraction.n, tiling.columns());
  // A convolution's groups share each pixel's cache lines, so they run at the same time.
  if (contraction.boxes && !contraction.boxes->a(0, 0, 0)[0].view.windows.empty() &&
      contraction.batch != 1) {
    return {tile / across % contraction.batch, tile / across / contraction.batch * tiling.rows(),
            tile % across * tiling.columns()};
  }
  if (band == 1) {
    return {tile / across / down, tile / across % down * tiling.rows(),
            tile % across * tiling.columns()};
  }

  const Expr within = builder.name(tile % (down * across), sym::non_negative);
  const Expr first = within / (band * across) * band;
  const Expr height = builder.name(min(band, down - first), {1, band.bounds().upper});
  const Expr rest = builder.name(within % (band * across), sym::non_negative);
  return {tile / (down * across), (first + rest % height) * tiling.rows(),
          rest / height * tiling.columns()};
}

/// A tensor map fills what lies outside a matrix more slowly than it loads, and that holds up all
/// units. So the last tile along a side moves back inside.
TileOrigin moved_inside(KernelBuilder& builder, const Contraction& contraction,
                        const MatrixTiling& tiling, TileOrigin origin) {
  const auto move = [&](Expr& start, int side, const Expr& extent, int step) -> Expr {
    if (divisible(extent, side) == 1) {
      return 0;
    }
    const Expr wanted = start;
    start = step * builder.name(min(wanted, max(extent - side, 0)) / step, sym::non_negative);
    return wanted - start;
  };
  if (!tiling.finishes_columns) {
    origin.rows_left = move(origin.row, tiling.rows(), contraction.m, 1);
  }
  if (tiling.parts == 1 && !tiling.finishes_rows) {
    origin.columns_left = move(origin.column, tiling.columns(), contraction.n, tiling.result_lanes);
  }
  return origin;
}

}  // namespace

Expr tile_count(const Contraction& contraction, int rows, int columns) {
  return contraction.batch * ceil_div(contraction.m, rows) * ceil_div(contraction.n, columns);
}

loops::Kernel gpu_matmul(const Contraction& contraction, const MatrixTiling& tiling,
                         const MatmulLaunch& launch) {
  const Expr tiles = tile_count(contraction, tiling.rows(), tiling.columns());
  const bool has_block_for_each = launch.most_blocks == 0;

  loops::Kernel kernel = contraction.kernel;
  kernel.condition = launch.condition;
  kernel.blocks = has_block_for_each ? tiles : min(tiles, launch.most_blocks);
  kernel.threads = tiling.sums.threads();
  kernel.cluster = tiling.cluster;
  kernel.resident_blocks = launch.resident_blocks;
  kernel.ping_pong = launch.ping_pong;
  kernel.index_type = launch.index_type;

  const bool is_packed = tiling.is_transposed && contraction.b.quantized;
  const auto accumulate = is_packed ? accumulate_packed_tile : accumulate_tile;
  const auto finish = tiling.is_transposed ? finish_transposed_tile : finish_tile;

  KernelBuilder builder(std::move(kernel));
  const auto compute = [&](const Expr& tile) {
    TileOrigin origin = origin_of(builder, contraction, tiling, launch.band, tile);
    if (contraction.boxes) {
      origin = moved_inside(builder, contraction, tiling, origin);
    }
    prefetch_tile(builder, contraction, tiling, origin);
    const loops::BufferId sums = accumulate(builder, contraction, tiling, origin);
    finish(builder, contraction, tiling, origin, sums);
  };
  if (has_block_for_each) {
    compute(loops::block_index());
  } else {
    builder.loop(loops::block_index(), tiles, loops::block_count(), compute);
  }
  return std::move(builder).finish();
}

}  // namespace braze::schedule
