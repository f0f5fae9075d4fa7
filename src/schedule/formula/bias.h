// Splits an epilogue into a bias, which is added before the sums are rounded, and the rest.
#pragma once

#include "schedule/formula/placement.h"

namespace braze::schedule {

struct BiasSplit {
  /// The formula's buffer that holds the row.
  int bias;
  /// It reads the sum where the whole read the anchor's result.
  Formula rest;
  /// Whether the rest only copies the sum.
  bool is_all;
};

/// Nothing unless the formula's one use of the buffer `result`, whose rows have `width` elements,
/// is to add a dense row of the same type.
std::optional<BiasSplit> split_bias(const Formula& epilogue, int result, const Expr& width);

/// Takes a bias out of the group's epilogue, and returns its buffer. The sums of 16-bit floats can
/// then start from it, and be rounded once.
std::optional<int> take_bias(Anchored& group, PartLayout layout);

}  // namespace braze::schedule
