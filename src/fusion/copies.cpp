#include "fusion/copies.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "graph/passes/rebuild.h"

namespace braze::fusion {
namespace {

using graph::NodeId;

NodeId append_copy(graph::Graph& graph, NodeId id) {
  std::vector<int> axes(graph[id].shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  graph.nodes.push_back({graph::Transpose{axes}, {id}, graph[id].type, graph[id].shape});
  return static_cast<NodeId>(graph.nodes.size() - 1);
}

}  // namespace

bool is_copy(const graph::Node& node) {
  const auto* transpose = node.as<graph::Transpose>();
  return transpose != nullptr && std::ranges::is_sorted(transpose->permutation);
}

graph::Graph insert_copies(graph::Graph graph) {
  std::vector<graph::Node> nodes = std::exchange(graph.nodes, {});
  graph.nodes.reserve(nodes.size() + graph.inputs.size() + graph.outputs.size());

  std::vector<NodeId> renumbered;
  std::unordered_map<NodeId, NodeId> dense_copies;
  for (graph::Node& node : nodes) {
    const bool reads_densely = is_barrier(node) || node.as<graph::Dequantize>() != nullptr;
    for (NodeId& operand : node.operands) {
      operand = renumbered[operand];
      if (reads_densely && graph[source_of(graph, operand)].as<graph::Input>() != nullptr) {
        if (!dense_copies.contains(operand)) {
          dense_copies[operand] = append_copy(graph, operand);
        }
        operand = dense_copies[operand];
      }
    }
    renumbered.push_back(static_cast<NodeId>(graph.nodes.size()));
    graph.nodes.push_back(std::move(node));
  }
  renumber_ports(graph, renumbered);

  std::unordered_set<NodeId> taken;
  for (graph::OutputPort& port : graph.outputs) {
    const NodeId source = source_of(graph, port.node);
    if (graph[source].as<graph::Input>() != nullptr || is_constant(graph, source) ||
        !taken.insert(source).second) {
      port.node = append_copy(graph, port.node);
    }
  }
  return graph;
}

Partition start_with_state_copies(const graph::Graph& graph, Partition partition) {
  const std::vector<std::optional<NodeId>> users = sole_users(graph);
  std::unordered_set<NodeId> scatters;
  for (const graph::InputPort& port : graph.inputs) {
    std::optional<NodeId> user = port.updated_by ? users[port.node] : std::nullopt;
    while (user && graph[*user].as<graph::Reshape>() != nullptr) {
      user = users[*user];
    }
    if (user && graph[*user].as<graph::Scatter>() != nullptr &&
        source_of(graph, graph[*user].operands[0]) == port.node) {
      scatters.insert(*user);
    }
  }

  std::ranges::stable_partition(partition.steps, [&](const auto& step) {
    const auto* groups = std::get_if<HorizontalFusion>(&step);
    return groups != nullptr && groups->size() == 1 && !groups->front().scatters &&
           scatters.contains(groups->front().outputs[0].node);
  });
  return partition;
}

}  // namespace braze::fusion
