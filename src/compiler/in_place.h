// Which outputs can be written straight over which inputs, should a caller pass one tensor as both.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "plan/plan.h"
#include "schedule/formula/formula.h"

namespace braze::compiler {

/// Pairs of a buffer written and one read that may be the same memory: the kernel reads each
/// element only to compute the one that replaces it, so no schedule can reorder the two.
std::vector<std::pair<int, int>> overwritable(const schedule::Formula& formula);
/// Of formulas that share their buffers, whether they run as one kernel or each as its own.
std::vector<std::pair<int, int>> overwritable(std::span<const schedule::Formula> together);

/// Fills in each output's `may_replace`, from the steps' `overwritable`.
void find_replacements(plan::Plan& plan);

}  // namespace braze::compiler
