// A matmul of a few rows, which takes as long as reading its weights does.
//
// A block computes some columns of the result. Its threads ask for their first weights, which
// overlaps the kernel before if they are constants, and then put all of the first operand in shared
// memory. They go along k with a fixed number of loads in flight, and merge their sums at the end.
#pragma once

#include <optional>

#include "device/target.h"
#include "schedule/formula/table.h"
#include "schedule/lower/team.h"
#include "schedule/tile/contraction.h"

namespace braze::schedule {

/// How the first operand is computed, over its own rows and columns.
struct Prologue {
  Table table;
  TermId operand;
};

struct Gemv {
  /// Its kernel has all the buffers. There is one matrix, and n and k are constants.
  Contraction contraction;
  std::optional<Prologue> prologue;
  /// The buffer of the weights or, as words of 32 bits, of their codes.
  int weights;
  /// The elements of the first operand in a vector, and the weights in one.
  int lanes;
  int weight_lanes;
  /// Whether the target is sure to compute with them, and at full speed.
  bool has_subnormals;

  /// The positions along k that one load of weights covers.
  int run() const { return contraction.b.runs_along_k ? weight_lanes : 1; }
  int runs() const { return static_cast<int>(contraction.k.value() / run()); }
};

struct GemvTiling {
  /// No call has more. It is a power of two, as are the others.
  int rows;
  int threads;
  /// Threads that share their columns, and take the runs along k in turn.
  Team team;
  /// Those of a team.
  int columns;
  /// How many runs a thread's loads are ahead of its arithmetic.
  int lead;

  int block_columns() const { return threads / team.size * columns; }
};

loops::Kernel gemv_kernel(const Gemv& gemv, const GemvTiling& tiling, const Expr& condition,
                          const device::Target& target);

}  // namespace braze::schedule
