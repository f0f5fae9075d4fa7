// The GPU kernels for reductions.
#pragma once

#include "schedule/gpu/offers.h"

namespace braze::schedule {

/// What a later pass gets from an earlier pass without computing it again.
enum class Kept : std::uint8_t {
  nothing,
  /// Everything, in registers. The row must fit in one step.
  registers,
  /// The same, with all reads made at the start. It takes more registers, and less time for a row.
  registers_at_once,
  /// What the first pass read from main memory, in shared memory. The condition must make it fit.
  streams,
  /// As much of that as fits. The rest is read in each pass.
  part_of_streams,
};

/// One kernel, in which a team makes all the passes over its row.
Kernels whole_rows(const Table& table, const Tiling& tiling, const device::Target& target,
                   Kept kept);

/// For few, long rows: each pass is a kernel in which `splits` teams share a row, and then a kernel
/// that merges their partial results in a fixed order.
Kernels split_rows(const Table& table, const Tiling& tiling, const device::Target& target,
                   const Expr& splits);

/// The bytes that Kept::streams takes for each element of a row.
int kept_stream_bytes(const Table& table);

/// For short rows of any length: a block moves `rows_each` rows for each team between memory and
/// shared memory as one span of `span_lanes`-element vectors. The tiling's own lanes are single.
Kernels staged_rows(const Table& table, const Tiling& tiling, const device::Target& target,
                    int span_lanes, int rows_each);
/// The shared bytes that staged_rows takes for each element.
int staged_bytes(const Table& table);

/// Two tables over the same elements, the rows of one being the columns of the other, in one read.
/// Each of `blocks` takes rows of `along` in turn, which fit in one step, and keeps its share of
/// the only pass of `across`. A second kernel merges the shares.
Kernels both_ways(const Table& along, const Table& across, const Tiling& tiling,
                  const device::Target& target, const Expr& blocks);

/// Offers::add, for the two builders that the row rules and the column rules share.
void offer_whole_rows(Offers& offers, const std::string& name, const SharedTable& table,
                      const Tiling& tiling, Kept kept);
void offer_split_rows(Offers& offers, const std::string& name, const SharedTable& table,
                      const Tiling& tiling, const Expr& splits);

}  // namespace braze::schedule
