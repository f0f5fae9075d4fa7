// The loop that every rewrite shares.
#pragma once

#include <utility>
#include <vector>

#include "graph/graph.h"

namespace braze::graph {

/// For each node, its user, if only one node reads it and only once.
std::vector<std::optional<NodeId>> sole_users(const Graph& graph);

/// The node's operands if it is that operation, and otherwise null.
inline const NodeId* operands_of(const Node& node, ScalarOp op) {
  const auto* pointwise = node.as<Pointwise>();
  return pointwise != nullptr && pointwise->op == op ? node.operands.data() : nullptr;
}

/// The node whose elements this one shows through any number of views.
NodeId under_views(const std::vector<Node>& nodes, NodeId id);

/// A base for rewrites, which appends to the new nodes.
class Appender {
 protected:
  const Node& at(NodeId id) const { return (*nodes_)[id]; }

  NodeId append(Node node) {
    nodes_->push_back(std::move(node));
    return static_cast<NodeId>(nodes_->size()) - 1;
  }

  NodeId view(Operation operation, NodeId id, Shape shape) {
    return append({std::move(operation), {id}, at(id).type, std::move(shape)});
  }

  NodeId transposed(NodeId id, const std::vector<int>& order) {
    Shape shape;
    shape.reserve(order.size());
    for (const int axis : order) {
      shape.push_back(at(id).shape[axis]);
    }
    return view(Transpose{order}, id, std::move(shape));
  }

  NodeId with_zeros(NodeId id, int axis, const sym::Expr& before, const sym::Expr& after) {
    if (before == 0 && after == 0) {
      return id;
    }
    const DType type = at(id).type;
    Shape shape = at(id).shape;
    const auto zeros = [&](const sym::Expr& size) {
      shape[axis] = size;
      return append({Fill{Scalar::from_integer(type, 0)}, {}, type, shape});
    };
    std::vector<NodeId> parts = {id, zeros(after)};
    if (before != 0) {
      parts.insert(parts.begin(), zeros(before));
    }
    shape[axis] = before + at(id).shape[axis] + after;
    return append({Concat{axis}, std::move(parts), type, shape});
  }

  std::vector<Node>* nodes_ = nullptr;
};

inline void renumber_operands(Node& node, const std::vector<NodeId>& new_ids) {
  for (NodeId& operand : node.operands) {
    operand = new_ids[operand];
  }
}

inline void renumber_ports(Graph& graph, const std::vector<NodeId>& new_ids) {
  for (InputPort& port : graph.inputs) {
    port.node = new_ids[port.node];
  }
  for (OutputPort& port : graph.outputs) {
    port.node = new_ids[port.node];
  }
}

/// The provenance of a node that is about to be rewritten.
class OldProvenance {
 public:
  /// `nodes` are the new ones so far.
  OldProvenance(const Node& old, const std::vector<Node>& nodes);

  /// Gives it to the nodes that have been appended since, and to an earlier one that does the old
  /// one's work, as a convolution does a batch norm's.
  void pass_on(std::vector<Node>& nodes, NodeId replacement) const;

 private:
  Provenance provenance_;
  bool was_view_;
  std::size_t first_new_;
};

/// Calls `rewrite(old id, node, new nodes)` on each node in order, with its operands already
/// renumbered. That appends what it needs to the new nodes and returns the id that stands for it.
template <typename Rewrite>
Graph rebuild(Graph graph, Rewrite rewrite) {
  std::vector<Node> nodes;
  // Room that stays unused is never touched, while growing would move every node.
  nodes.reserve(2 * graph.nodes.size());
  std::vector<NodeId> new_ids;
  new_ids.reserve(graph.nodes.size());
  for (Node& node : graph.nodes) {
    renumber_operands(node, new_ids);
    const OldProvenance provenance(node, nodes);
    new_ids.push_back(rewrite(static_cast<NodeId>(new_ids.size()), std::move(node), nodes));
    provenance.pass_on(nodes, new_ids.back());
  }

  graph.nodes = std::move(nodes);
  renumber_ports(graph, new_ids);
  return graph;
}

}  // namespace braze::graph
