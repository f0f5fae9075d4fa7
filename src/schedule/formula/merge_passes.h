#pragma once

#include "schedule/formula/table.h"

namespace braze::schedule {

/// Where one reduction needs another's result only to shift its elements, computes both with one
/// reducer, which saves a pass: online softmax for the sum of exp(x - max(x)), and Welford's method
/// for the sum of (x - mean(x))^2. An argmax likewise becomes one pass. The rows must not be empty.
Table merge_passes(const Table& table);

/// Multiplies by the reciprocal of a sum of exponentials, instead of dividing each element by it.
/// Such a sum is at least 1, so its reciprocal cannot overflow.
Formula with_reciprocals(const Formula& formula);

}  // namespace braze::schedule
