#pragma once

#include "schedule/table.h"

namespace braze::schedule {

/// Where one reduction needs another's result only to shift its elements, makes both part of one
/// summary, which saves a pass: the sum of exp(x - max(x)), and the sum of (x - mean(x))^2.
/// The rows must not be empty.
Table merge_passes(const Table& table);

}  // namespace braze::schedule
