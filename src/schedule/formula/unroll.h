// Axes that are too short for a vector, such as a point's coordinates or a pixel's channels.
#pragma once

#include <optional>

#include "schedule/formula/formula.h"

namespace braze::schedule {

/// The most copies of a formula that unrolling makes, and so the greatest step of its accesses.
inline constexpr int max_unrolled = 16;

/// A formula with no reduction that does the work of several points at each of its own, so that
/// vectors can run along a longer axis. Reduced axes go if they have few elements in all, and so do
/// short ones that are innermost in memory. The last axis is split where its index is divided by a
/// small number. Nothing if there is no such axis.
std::optional<Formula> unroll_short_axes(const Formula& formula);

/// A formula for one value of a size, and the condition under which it serves.
struct Shortened {
  Formula formula;
  Expr condition;
};

/// For a formula whose innermost axis has a symbolic size that matters to it: the same with each of
/// the usual short ones, in a large tensor.
std::vector<Shortened> with_short_axes(const Formula& formula);

}  // namespace braze::schedule
