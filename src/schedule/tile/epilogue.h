// From a tile of sums in the threads' fragments to the runs that an epilogue takes.
#pragma once

#include "schedule/tile/main_loop.h"

namespace braze::schedule {

/// The shared memory that finish_tile takes for sums that pass in that type.
std::int64_t staging_bytes(const MatrixTiling& tiling, DType type);

/// Asks for what the epilogue will read, so that it arrives while the tile is summed.
void prefetch_tile(KernelBuilder& builder, const Contraction& contraction,
                   const MatrixTiling& tiling, const TileOrigin& origin);

/// Hands the sums to the epilogue, with neighbouring runs in neighbouring threads.
void finish_tile(KernelBuilder& builder, const Contraction& contraction, const MatrixTiling& tiling,
                 const TileOrigin& origin, loops::BufferId sums);

/// The epilogue gets some runs of the same columns at once. So do `threads` of a warp that are
/// `apart`, and between them they have so many neighbouring `rows`.
struct ColumnShare {
  int threads;
  int apart;
  int rows;
};

/// Nothing if the tiling's runs are too narrow for that.
std::optional<ColumnShare> column_share(const Contraction& contraction, const MatrixTiling& tiling);

/// staging_bytes and finish_tile for a tiling that is transposed, and gives each warp 16 columns.
/// They add any bias.
std::int64_t transposed_staging_bytes(const MatrixTiling& tiling);
void finish_transposed_tile(KernelBuilder& builder, const Contraction& contraction,
                            const MatrixTiling& tiling, const TileOrigin& origin,
                            loops::BufferId sums);

}  // namespace braze::schedule
