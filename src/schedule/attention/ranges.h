// Solves a mask for the columns that it shows, so that a kernel visits only those.
#pragma once

#include "schedule/formula/table.h"

namespace braze::schedule::attention {

/// Empty unless the end is after the beginning.
struct ColumnRange {
  Expr begin;
  Expr end;

  bool operator==(const ColumnRange&) const = default;
};

/// Where a condition holds in the row row_index().
struct Visibility {
  /// It holds nowhere else.
  ColumnRange possible;
  /// It holds all through this.
  ColumnRange certain;

  bool is_exact() const { return possible == certain; }
};

ColumnRange intersection(const ColumnRange& a, const ColumnRange& b);

/// For a condition on column_index() and any other symbols.
Visibility solve_for_columns(const Expr& condition, const Expr& columns);

/// What covers the range of each row from `first` to `last`, and what all of those cover.
ColumnRange of_any_row(const ColumnRange& range, const Expr& first, const Expr& last,
                       const Expr& columns);
ColumnRange of_every_row(const ColumnRange& range, const Expr& first, const Expr& last,
                         const Expr& columns);

}  // namespace braze::schedule::attention
