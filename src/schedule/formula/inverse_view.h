// From an element of a matrix back to the point of a domain that reads it.
#pragma once

#include "schedule/formula/formula.h"

namespace braze::schedule {

/// Over row_index() and column_index().
struct InverseView {
  /// The value of each axis's index.
  sym::Substitution indices;
  /// Where it does not hold, no point reads the element.
  Expr exists = 1;
  /// The condition on sizes under which each point has an element, and no other point has that.
  Expr needs = 1;
};

/// For an offset into a dense matrix that slices, reshapes and transposes made. Each of the view's
/// own axes must lie along the rows or along the columns.
std::optional<InverseView> invert_view(const std::vector<Axis>& axes, const Expr& offset,
                                       const Expr& rows, const Expr& columns);

}  // namespace braze::schedule
