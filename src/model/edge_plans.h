// The plans that a bundle needs besides those that its program has.
#pragma once

#include "model/source.h"
#include "plan/plan.h"

namespace braze::model {

/// Adds plans for calls at the ends of each size's range, where guards are most likely to fail.
void add_plans_for_edges(plan::Routine& whole, const Source& source);

/// Likewise for a routine inside a plan, whose sizes have no names or ranges. Returns how many
/// times it planned.
std::size_t add_plans_for_edges(plan::Routine& routine);

/// The same for the step of a decoder.
void add_plans_for_steps(plan::Routine& step);

}  // namespace braze::model
