// Work on constants, which is done once, when a plan is loaded.
#pragma once

#include "compiler/plan_builder.h"
#include "schedule/formula/anchored.h"

namespace braze::compiler {

class LoadSteps {
 public:
  explicit LoadSteps(PlanBuilder& builder);

  /// Makes a load step of a group that reads only constants, and returns whether it could.
  bool fold(const schedule::Group& group);

  /// If all that the group's family wants packed is constant, load steps pack it, and the step
  /// takes their results instead.
  void pack(schedule::InlinedAnchored& inlined, plan::Step& step);

 private:
  PlanBuilder& builder_;
  const graph::Graph& graph_ = builder_.graph;
  plan::Plan& plan_ = builder_.planned.plan;
  /// For each node, whether its group computes it from nothing but the model's own constants.
  std::vector<bool> foldable_;
};

}  // namespace braze::compiler
