// How a GEMM is cut up for the caches and the threads. A thread takes a block of rows, and the
// panels pass by it, each in slices that stay in the cache while all of the block's tiles use them.
#pragma once

#include "schedule/matmul/cpu/gemm.h"

namespace braze::schedule::cpu::matmul {

struct Blocking {
  /// For each of the batch. They are equal to within a tile.
  Expr row_blocks;
  /// In any of them, filled up to whole tiles.
  Expr most_rows;
  /// The same, whatever the sizes.
  int row_limit;

  /// A slice is several whole segments, or a piece of one. The threads have no say in this, so the
  /// bits of a result do not depend on them.
  Expr slice_segments;
  Expr slice_length;
  /// The elements of one column in a slice, whatever the sizes.
  int slice_limit;

  /// Of the grid. Each takes an equal run of the pairs of a row block and a panel.
  Expr blocks;
};

Blocking blocking_of(const Gemm& gemm);

}  // namespace braze::schedule::cpu::matmul
