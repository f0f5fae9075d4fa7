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
  /// Whether the stored node is the model's constant, or the result of a load step.
  bool is_constant(graph::NodeId id);
  /// `nodes` are the result and the operands, and the last variant computes the one from the
  /// others.
  bool fold(std::span<const graph::NodeId> nodes, const std::string& work,
            const std::function<std::vector<schedule::Variant>()>& make_variants);

  PlanBuilder& builder_;
  const graph::Graph& graph_ = builder_.graph;
  plan::Plan& plan_ = builder_.planned.plan;
  /// For each node, whether it depends on nothing but constants.
  std::vector<bool> foldable_;
  /// For each node, the longest chain of load steps that leads to it.
  std::vector<int> depths_ = std::vector<int>(graph_.nodes.size());
};

}  // namespace braze::compiler
