// The tiled, pipelined main loop of a GPU's contractions. A block keeps a tile of sums in its
// threads' registers, while tiles of the operands pass through shared memory.
#pragma once

#include "schedule/tile/contraction.h"

namespace braze::schedule {

/// All 32 banks of shared memory.
inline constexpr int bank_row_bytes = 128;

/// How blocks share out a contraction, as plain data. Runs and the depth are powers of two.
struct MatrixTiling {
  loops::FragmentLayout sums;
  /// How much of k one step of the pipeline takes.
  int depth;
  int stages = 2;
  /// Whether `sums` is a matrix instruction's. The operands' tiles then keep their type and order,
  /// and are swizzled. Otherwise they are widened, and turned so that their lines run across k.
  bool uses_tensor_cores = false;

  /// Of the runs that are loaded and finished.
  int a_lanes = 1;
  int b_lanes = 1;
  int result_lanes = 1;

  /// Whether `sums` are the result's transpose, which lets tensor cores take b from registers.
  bool is_transposed = false;

  /// As many as the epilogue's. A tile's columns have so many places of one part, then the same of
  /// the next, and so on. That is either all of the part's width, or the tile's share of it.
  int parts = 1;
  int places_in_turn = 0;
  /// Whether the epilogue gets all of a thread's runs in one row of the tile at once. The others
  /// are with its neighbours, as many as share a row of `sums`.
  bool finishes_rows = false;
  /// Whether it reduces columns, and so needs tiles that start at multiples of their rows.
  bool finishes_columns = false;
  /// The blocks whose tiles have one row of the result between them, if they work together.
  int cluster = 1;

  /// How the sums of one part are dealt out, by their rows and places.
  loops::FragmentLayout places() const;
  /// The slot of `sums` that is one of `places()` in a part.
  int slot_of(int part, int row_slot, int place_slot) const;

  int rows() const { return (is_transposed ? sums.columns : sums.rows).extent(); }
  int columns() const { return (is_transposed ? sums.rows : sums.columns).extent(); }
};

/// The first result of a block's tile. With parts, its column counts those of the tiles before it.
struct TileOrigin {
  Expr batch;
  Expr row;
  Expr column;
  /// So many of its first rows and columns are left to the tiles that it overlaps.
  Expr rows_left = 0;
  Expr columns_left = 0;
};

/// A run of results, by its place in the tile.
Contraction::Run results_at(const Contraction& contraction, const TileOrigin& origin, const Expr& i,
                            const Expr& j, int lanes);

/// Adds a step's own sums to the tile's, outside the tensor cores. Both are fragments.
void promote(KernelBuilder& builder, loops::BufferId sums, loops::BufferId partial);

/// The shared memory that the pipeline takes.
std::int64_t pipeline_bytes(const Contraction& contraction, const MatrixTiling& tiling);

/// Sums a tile over all of k. Returns the local buffer with each thread's fragment of it.
loops::BufferId accumulate_tile(KernelBuilder& builder, const Contraction& contraction,
                                const MatrixTiling& tiling, const TileOrigin& origin);

}  // namespace braze::schedule
