// The axes that a table's columns were flattened from.
#pragma once

#include "schedule/formula/table.h"

namespace braze::schedule {

/// Where the table divides its column by a factor of their number, as for a strided tensor of
/// several axes, it gets an index for the quotient and one for the remainder. Gives those indices,
/// outermost first. There is at least one, and no expression has the column any more.
std::vector<Axis> unflatten_columns(Table& table);

/// Whether the expression uses the index other than in sums and products, as in a division.
bool bends(const Expr& expr, const Expr& index);

}  // namespace braze::schedule
