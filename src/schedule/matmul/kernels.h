#pragma once

#include "device/target.h"
#include "schedule/tile/main_loop.h"
#include "schedule/variant.h"

namespace braze::schedule {

/// What the rules choose for a GPU, besides the tiling.
struct MatmulLaunch {
  /// What the kernel may take for granted. With no `most_blocks`, that includes a block for every
  /// tile.
  Expr condition = 1;
  DType index_type = i64;
  int resident_blocks = 0;
  /// Blocks that run together take a band of this many rows of tiles, column by column.
  Expr band = 1;
  /// If not 0, no more blocks than this take the tiles in turn.
  std::int64_t most_blocks = 0;
  /// As in loops::Kernel.
  bool ping_pong = false;
};

Expr tile_count(const Contraction& contraction, int rows, int columns);

loops::Kernel gpu_matmul(const Contraction& contraction, const MatrixTiling& tiling,
                         const MatmulLaunch& launch);

/// The kernels that sum `parts` parts of k side by side, and then add those in order and finish
/// them. The contraction has boxes.
Kernels split_matmul(const Contraction& contraction, const MatrixTiling& tiling,
                     const MatmulLaunch& launch, const Expr& parts);

}  // namespace braze::schedule
