// How a table is shared out among blocks, threads and lanes. A schedule's rules choose a tiling,
// which is plain data, and a builder of its family turns it into kernels.
#pragma once

#include "schedule/lower/passes.h"
#include "schedule/variant.h"

namespace braze::schedule {

struct Tiling {
  /// A block's threads, and the teams into which they fall. A team takes a row, or a vector of
  /// rows.
  int threads = 1;
  Team team;
  Lanes lanes{column_index()};
  /// How many vectors a thread works on at once.
  int unroll = 1;
  /// The blocks that share a row, each as one team.
  int cluster = 1;
  /// For Kept::streams and Kept::part_of_streams: the vectors that fit in a block's shared memory.
  int kept_vectors = 0;

  /// What the kernels may assume.
  Expr condition = 1;
  /// With i64, any number of blocks is folded onto a grid that the target can launch.
  DType index_type = i64;
  int resident_blocks = 0;
  /// Test each vector at run time, and load it whole unless it straddles the end of an axis.
  bool finds_breaks = false;

  /// The vectors that a team covers in one step.
  int step() const { return team.size * unroll; }
  int row_lanes() const { return lanes.along == row_index() ? lanes.count : 1; }
  int column_lanes() const { return lanes.count / row_lanes(); }
  /// The blocks that it takes to give every row a team.
  Expr tiles(const Table& table) const;
};

}  // namespace braze::schedule
