// A chain's epilogue and consumers, as work on the anchor's result where a kernel has it.
#pragma once

#include "schedule/formula/chain.h"
#include "schedule/formula/column_parts.h"
#include "schedule/formula/table.h"

namespace braze::schedule {

/// The result is a matrix of result_width() columns, whose batches count as rows.
struct Consumers {
  /// Its columns are places. It reads the result itself, rather than what the epilogue stores.
  struct Work {
    Table table;
    /// Elsewhere there is nothing to do.
    Expr exists = 1;
  };

  ColumnParts parts;
  /// Either none of them reduces, or there is only one, over whole rows or whole columns.
  std::vector<Work> works;
  /// Whether it reduces columns, as a bias's gradient does. Those are then its table's rows.
  bool is_transposed = false;
  /// For each part, the offset that marks a read of the result.
  std::vector<Expr> marks;
  /// On the sizes.
  Expr needs = 1;

  bool reduces() const { return works[0].table.reduces(); }
  /// Whether anything is stored for each element, rather than for each row.
  bool writes_elements() const;
  /// The part whose element the term stands for, which a kernel must define.
  std::optional<int> part_read_by(const Term& term) const;
};

/// Nothing unless each point of a consumer needs only one row of the result, and of that either all
/// or the elements at one place; or else all of one column, in a single pass.
std::optional<Consumers> place_consumers(const Chain& chain);

}  // namespace braze::schedule
