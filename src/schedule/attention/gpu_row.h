// Attention for a decoder's step, where latency is all that counts. A block has one row, or a piece
// of one, and its threads load their keys and values straight into registers, all at once.
#pragma once

#include "schedule/attention/problem.h"

namespace braze::schedule::attention {

/// A few threads share each column, and are a *team*.
struct RowTiling {
  explicit RowTiling(const Problem& problem);

  static constexpr int threads = 256;
  /// Of a key and of a value, a thread has so many elements. They divide the heads' sizes.
  static constexpr int lanes = 8;

  int team_threads;
  /// The columns that a team takes in one step.
  int team_columns;
  Expr pieces = 1;
  /// It must allow 32-bit indices and aligned vectors.
  Expr condition = 1;

  int teams() const { return threads / team_threads; }
  int step_columns() const { return teams() * team_columns; }
};

/// For a softmax.
Kernels row_kernels(const Problem& problem, const RowTiling& tiling);

}  // namespace braze::schedule::attention
