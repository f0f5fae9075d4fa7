// A matmul of a few rows, which takes as long as reading its weights does.
//
// A block computes some columns of up to four rows. Its threads ask for their first weights, which
// overlaps the kernel before if they are constants, and then put all of the first operand in shared
// memory. They go along k with a fixed number of loads in flight, and merge their sums at the end.
#pragma once

#include <bit>
#include <optional>

#include "device/target.h"
#include "schedule/formula/consumers.h"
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
  /// They include the epilogue, but for the contraction's bias. None reduces.
  Consumers consumers;
  /// The buffer of the weights or, as words of 32 bits, of their codes.
  int weights;
  /// The elements of the first operand in a vector, and the weights in one.
  int lanes;
  int weight_lanes;
  /// Whether the target is sure to compute with them, and at full speed.
  bool has_subnormals;

  /// The parts for which a block has columns. With three, a quarter of those are unused.
  int part_slots() const {
    return static_cast<int>(std::bit_ceil<unsigned>(consumers.parts.count));
  }
  Expr places() const { return contraction.n / consumers.parts.count; }
  /// The positions along k that one load of weights covers.
  int run() const { return contraction.b.runs_along_k ? weight_lanes : 1; }
  int runs() const { return static_cast<int>(contraction.k.value() / run()); }
};

struct GemvTiling {
  /// Those of a block. It is a power of two, as are the others.
  int rows;
  /// No call has more rows than so many blocks take.
  int row_blocks;
  int threads;
  /// Threads that share their columns, and take the runs along k in turn.
  Team team;
  /// Those of a team.
  int columns;
  /// How many runs a thread's loads are ahead of its arithmetic.
  int lead;

  int block_columns() const { return threads / team.size * columns; }
  int block_places(const Gemv& gemv) const { return block_columns() / gemv.part_slots(); }
  /// A block's columns go through the parts in turn, and have so many places of each.
  int places_in_turn(const Gemv& gemv) const {
    const auto width = static_cast<int>(gemv.consumers.parts.width.value());
    return gemv.part_slots() > 1 && block_places(gemv) % width == 0 ? width : block_places(gemv);
  }
  Expr column_blocks(const Gemv& gemv) const { return ceil_div(gemv.places(), block_places(gemv)); }

  /// The running block's first row, and its place among the blocks that have the same.
  Expr first_row(const Gemv& gemv) const {
    return row_blocks == 1 ? 0 : loops::block_index() / column_blocks(gemv) * rows;
  }
  Expr column_block(const Gemv& gemv) const {
    return row_blocks == 1 ? loops::block_index() : loops::block_index() % column_blocks(gemv);
  }
};

loops::Kernel gemv_kernel(const Gemv& gemv, const GemvTiling& tiling, const Expr& condition,
                          const device::Target& target);

}  // namespace braze::schedule
