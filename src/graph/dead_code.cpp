#include <algorithm>

#include "graph/rebuild.h"
#include "graph/rewrites.h"

namespace braze::graph {

Graph remove_dead_code(Graph graph) {
  std::vector<bool> live(graph.nodes.size());
  for (const InputPort& port : graph.inputs) {
    live[port.node] = true;
  }
  for (const OutputPort& port : graph.outputs) {
    live[port.node] = true;
  }
  for (std::size_t id = graph.nodes.size(); id-- > 0;) {
    for (const NodeId operand : graph.nodes[id].operands) {
      live[operand] = live[operand] || live[id];
    }
  }

  if (std::ranges::count(live, false) == 0) {
    return graph;
  }
  return rebuild(std::move(graph), [&](NodeId id, Node node, std::vector<Node>& nodes) {
    if (live[id]) {
      nodes.push_back(std::move(node));
    }
    return static_cast<NodeId>(nodes.size()) - 1;
  });
}

std::vector<std::optional<NodeId>> sole_users(const Graph& graph) {
  std::vector<std::optional<NodeId>> users(graph.nodes.size());
  std::vector<int> uses(graph.nodes.size());
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const NodeId operand : graph[id].operands) {
      users[operand] = uses[operand]++ == 0 ? std::optional(id) : std::nullopt;
    }
  }
  for (const OutputPort& port : graph.outputs) {
    users[port.node] = std::nullopt;
  }
  return users;
}

}  // namespace braze::graph
