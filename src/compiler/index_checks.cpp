#include "compiler/index_checks.h"

#include <set>

#include "base/overloaded.h"
#include "schedule/formula/formula.h"

namespace braze::compiler {
namespace {

using graph::NodeId;

std::optional<int> indexed_axis(const graph::Node& node) {
  using Axis = std::optional<int>;
  return match(
      node.operation, [](const graph::Gather& gather) -> Axis { return gather.axis; },
      [](const graph::GatherElements& gather) -> Axis { return gather.axis; },
      [](const graph::Scatter& scatter) -> Axis { return scatter.axis; },
      [](const auto&) -> Axis { return std::nullopt; });
}

plan::IndexChecks checks_among(const graph::Graph& graph, const std::set<NodeId>& nodes) {
  plan::IndexChecks checks;
  std::string description;
  for (const NodeId id : nodes) {
    const graph::Node& node = graph[id];
    if (const std::optional<int> axis = indexed_axis(node); axis && !node.provenance.empty()) {
      const std::optional<std::int64_t> limit = graph[node.operands[0]].shape[*axis].constant();
      checks.nodes.push_back({node.provenance.names()[0], limit});
      description += checks.nodes.back().name + " " + std::to_string(limit.value_or(-1)) + "\n";
    }
  }

  const auto most = static_cast<std::size_t>(schedule::check_tag().bounds().upper);
  checks.tag = 1 + static_cast<std::int64_t>(std::hash<std::string>()(description) % most);
  return checks;
}

}  // namespace

plan::IndexChecks index_checks_of(const graph::Graph& graph, const std::vector<bool>& stored,
                                  std::span<const schedule::Group> groups) {
  std::vector<NodeId> pending;
  for (const schedule::Group& group : groups) {
    for (const schedule::Group::Output& output : group.outputs) {
      pending.push_back(output.node);
    }
  }

  std::set<NodeId> computed(pending.begin(), pending.end());
  while (!pending.empty()) {
    const graph::Node& node = graph[pending.back()];
    pending.pop_back();
    for (const NodeId operand : node.operands) {
      if (!stored[operand] && computed.insert(operand).second) {
        pending.push_back(operand);
      }
    }
  }
  return checks_among(graph, computed);
}

plan::IndexChecks index_checks_of(const graph::Graph& graph) {
  std::set<NodeId> all;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    all.insert(id);
  }
  return checks_among(graph, all);
}

}  // namespace braze::compiler
