#pragma once

#include "symbolic/expr.h"

namespace braze::schedule {

/// Columns of a result that are needed together, as a gate and what it gates are, or the halves of
/// a head that is rotated. The columns fall into sets of `count` parts of one width, and those at
/// the same offset in the parts of a set have the same *place*.
struct ColumnParts {
  int count = 1;
  sym::Expr width = 1;
  /// If not, all columns are one set.
  bool has_sets = false;

  sym::Expr set_of(const sym::Expr& place) const { return has_sets ? place / width : 0; }
  sym::Expr offset_of(const sym::Expr& place) const { return has_sets ? place % width : place; }

  sym::Expr column(const sym::Expr& place, int part) const {
    return (set_of(place) * count + part) * width + offset_of(place);
  }
};

}  // namespace braze::schedule
