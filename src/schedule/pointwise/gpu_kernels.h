// The GPU kernels for groups with no reduction.
#pragma once

#include "schedule/gpu/tiling.h"

namespace braze::schedule {

/// One kernel for a table with no reduction, in which a team takes `steps` steps along its row.
Kernels row_pieces(const Table& table, const Tiling& tiling, const device::Target& target,
                   int steps);

/// For a table of one row and no reduction: a thread takes one vector of columns, and its
/// interleaved elements pass through so many bytes of shared memory.
Kernels staged_vectors(const Table& table, const Tiling& tiling, const device::Target& target);
int interleaved_bytes(const Table& table, int lanes, const device::Target& target);

/// For a table with no reduction and rows of whole vectors: a thread takes one vector of columns
/// down so many rows, and loads only once what all rows read.
Kernels down_rows(const Table& table, const Tiling& tiling, const device::Target& target, int rows);

/// For a table with no reduction: a block takes a tile, through which the reads that run down the
/// rows are transposed in shared memory.
Kernels transposed_tiles(const Table& table, const Tiling& tiling, int side);
std::vector<TermId> reads_down_rows(const Table& table);

/// Horizontal fusion: one kernel for several tables of one row and no reduction, with the same
/// buffers and sizes. Each has its own run of blocks, and its own lanes.
Kernels horizontal_kernel(std::span<const Table> tables, std::span<const Tiling> tilings,
                          const device::Target& target);

}  // namespace braze::schedule
