// A kernel reduces along one set of axes. So the distances between two sets of points, each a sum
// over three coordinates, would be stored before the least is found. As additions of slices, they
// are pointwise work like any other.
#include <algorithm>

#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"

namespace braze::graph {
namespace {

/// A quaternion, or a pixel with its opacity.
constexpr int longest_unrolled = 4;

/// What becomes of a node's elements, through any pointwise work.
struct Fate {
  bool is_reduced = false;
  bool is_broadcast = false;
};

std::vector<Fate> fates_of(const Graph& graph) {
  std::vector<Fate> fates(graph.nodes.size());
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    const Node& node = graph[id];
    const bool keeps_positions = node.as<Pointwise>() != nullptr || node.as<Reshape>() != nullptr;
    const Fate fate = keeps_positions
                          ? fates[id]
                          : Fate{node.as<Reduce>() != nullptr || node.as<Sort>() != nullptr,
                                 node.as<Broadcast>() != nullptr};
    for (const NodeId operand : node.operands) {
      fates[operand].is_reduced |= fate.is_reduced;
      fates[operand].is_broadcast |= fate.is_broadcast;
    }
  }
  return fates;
}

/// A 16-bit result is rounded once, and so cannot be the last of several.
bool is_short(const Graph& graph, const Node& node) {
  const auto* reduce = node.as<Reduce>();
  if (reduce == nullptr || reduce->axes.size() != 1 || node.type == boolean ||
      compute_type(node.type) != node.type) {
    return false;
  }
  const std::int64_t extent = graph[node.operands[0]].shape[reduce->axes[0]].constant().value_or(0);
  return 1 < extent && extent <= longest_unrolled;
}

class Unroller : Appender {
 public:
  NodeId unroll(const Node& node, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    const auto& [op, axes] = *node.as<Reduce>();
    const std::int64_t extent = at(node.operands[0]).shape[axes[0]].value();
    Slice slice{Shape(node.shape.size(), 0), std::vector<std::int64_t>(node.shape.size(), 1)};

    NodeId total = view(slice, node.operands[0], node.shape);
    for (std::int64_t place = 1; place < extent; ++place) {
      slice.starts[axes[0]] = place;
      const NodeId next = view(slice, node.operands[0], node.shape);
      total = append({Pointwise{op}, {total, next}, node.type, node.shape});
    }
    return total;
  }
};

}  // namespace

Graph unroll_short_reductions(Graph graph) {
  if (std::ranges::none_of(graph.nodes, [&](const Node& node) { return is_short(graph, node); })) {
    return graph;
  }

  // A result that is spread over its row again is better off in a kernel of rows, and an operand
  // that has other readers would be stored rather than computed for each slice.
  const std::vector<Fate> fates = fates_of(graph);
  const std::vector<std::optional<NodeId>> users = sole_users(graph);
  std::vector<bool> unrolls;
  for (const Node& node : graph.nodes) {
    const Fate& fate = fates[unrolls.size()];
    unrolls.push_back(is_short(graph, node) && fate.is_reduced && !fate.is_broadcast &&
                      users[node.operands[0]]);
  }

  return rebuild(std::move(graph), [&](NodeId id, Node node, std::vector<Node>& nodes) {
    if (unrolls[id]) {
      return Unroller().unroll(node, nodes);
    }
    nodes.push_back(std::move(node));
    return static_cast<NodeId>(nodes.size()) - 1;
  });
}

}  // namespace braze::graph
