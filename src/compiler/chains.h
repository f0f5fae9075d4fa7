// Finds the anchored groups that one kernel can compute together with their neighbours.
#pragma once

#include "compiler/plan_builder.h"
#include "compiler/shortcuts.h"

namespace braze::compiler {

/// What a step computes.
struct Grouped {
  schedule::Group group;
  bool has_company;
  /// Whether no group of its horizontal fusion follows it.
  bool is_last;
};

/// For a plan that has all its steps, and these groups by their steps. It gets the chains' kernels.
std::vector<Shortcut> find_chains(PlanBuilder& builder,
                                  const std::map<std::size_t, Grouped>& groups);

}  // namespace braze::compiler
