// One item of a GPU's work: where it lies, and what its threads keep of it.
#pragma once

#include "schedule/attention/gpu_survey.h"

namespace braze::schedule::attention {

using loops::BufferId;

struct Item {
  /// Writes what finds the item with this number. `survey` may be null.
  Item(Scope& scope, const Problem& problem, const Tiling& tiling, const Survey* survey,
       const Expr& number);

  /// A row of the tile. Those past the end of the matrix repeat its last.
  struct Row {
    Expr head;
    Expr row;
    Expr exists;
  };

  Row row_at(const Expr& in_tile) const;
  /// Of one of the thread's slots.
  Row own_row(int slot) const { return row_at(tiling.scores.row_of(loops::thread_index(), slot)); }
  /// It counts through all batches and heads.
  Expr position_of(const Row& row) const;

  Expr left_of(const Expr& tile) const { return (first_tile + tile) * tiling.columns(); }

  const Problem& problem;
  const Tiling& tiling;
  RowTiles row_tiles;

  Expr batch;
  Expr first_head;
  /// In the matrix of all the packed heads.
  Expr top;
  Expr piece;

  std::optional<BatchScores> scores;
  Visibility visibility;
  /// If it leaves out columns that are only faint, its rows must justify that.
  std::optional<Survey::LeftOut> left_out;
  /// Of columns.
  Expr first_tile;
  Expr tiles;
};

/// What a thread has added up, for each of its rows.
struct Sums {
  /// A fragment for each of the results.
  std::vector<BufferId> values;
  /// For a softmax. The totals are only of the thread's own columns.
  BufferId row_maxes = -1;
  BufferId totals = -1;
  /// The greatest magnitude of a row max that was scaled before it was subtracted.
  BufferId largest_shifts = -1;
  /// For all the rows: no score among the faint columns that the item leaves out is higher.
  std::optional<BufferId> highest_left_out;
};

/// From here on, the rounding of such a product could overflow a probability.
inline constexpr double huge_shift = 0x1p20;

/// Of the thread's part of one row of a fragment: calls `visit` with the first slot and the lanes
/// of each vector.
void for_each_vector(const loops::FragmentLayout& layout,
                     const std::function<void(int slot, int lanes)>& visit);

/// Combines a value for each of the thread's rows with those of the other threads in that row.
std::vector<Value> across_rows(KernelBuilder& builder, const Item& item, Reducer reducer,
                               const std::vector<Value>& own);

/// Replaces the thread's sums by slow and careful ones, whose totals are of whole rows.
void redo_rows_if(Value is_wrong, Scope& scope, const Item& item, const Sums& sums);

/// Stores the item's results, or its piece of them.
void finish_item(Scope& scope, const Item& item, const Sums& sums);

/// The shared memory that takes.
std::int64_t staging_bytes(const Problem& problem, const Tiling& tiling);

}  // namespace braze::schedule::attention
