#include "graph/passes/last_positions.h"

#include <algorithm>
#include <unordered_map>

#include "graph/passes/rebuild.h"
#include "symbolic/facts.h"

namespace braze::graph {
namespace {

using sym::Expr;

class Shortener : Appender {
 public:
  Shortener(const Graph& graph, const Expr& batch, const Expr& count, const Expr& kept)
      : graph_(graph),
        batch_(batch),
        count_(count),
        kept_(min(kept, count)),
        needs_(graph.nodes.size()) {}

  Graph run(const std::vector<std::size_t>& outputs) && {
    for (std::size_t port = 0; port < graph_.outputs.size(); ++port) {
      needs_[graph_.outputs[port].node].is_whole |= std::ranges::count(outputs, port) == 0;
    }
    for (NodeId id = std::ssize(graph_.nodes); id-- > 0;) {
      pass_needs_on(id);
    }

    Graph result = rebuild(graph_, [&](NodeId id, Node node, std::vector<Node>& nodes) {
      nodes_ = &nodes;
      if (!needs_[id].is_whole) {
        for (std::size_t i = 0; i < node.operands.size(); ++i) {
          if (follows_operand(graph_[id], i) && needs_[graph_[id].operands[i]].is_whole) {
            node.operands[i] = last_of(node.operands[i]);
          }
        }
        node.shape = shortened(node.shape);
      }
      return append(std::move(node));
    });

    nodes_ = &result.nodes;
    for (const std::size_t port : outputs) {
      if (needs_[graph_.outputs[port].node].is_whole) {
        result.outputs[port].node = last_of(result.outputs[port].node);
      }
    }
    return result;
  }

 private:
  struct Need {
    bool is_whole = false;
    bool feeds_matmul = false;
  };

  /// Whether it has a row for each position.
  bool has_rows(const Shape& shape) const {
    return shape.size() == 3 ? shape[0] == batch_ && shape[1] == count_
                             : shape.size() == 2 && shape[0] == batch_ * count_;
  }

  Shape shortened(const Shape& shape) const {
    return shape.size() == 3 ? Shape{shape[0], kept_, shape[2]} : Shape{batch_ * kept_, shape[1]};
  }

  /// Whether each of the node's rows is made from that row of the operand.
  bool follows_operand(const Node& node, std::size_t position) const {
    return node.as<Matmul>() != nullptr ? position == 0
                                        : has_rows(graph_[node.operands[position]].shape);
  }

  bool can_shrink(const Node& node, const Need& need) const {
    if (!has_rows(node.shape)) {
      return false;
    }
    if (const auto* matmul = node.as<Matmul>()) {
      return !matmul->a_transposed && !need.feeds_matmul &&
             has_rows(graph_[node.operands[0]].shape);
    }
    if (node.as<Broadcast>() != nullptr) {
      const Shape& from = graph_[node.operands[0]].shape;
      return has_rows(from) || from[from.size() - 2] == 1;
    }
    if (node.as<Reshape>() != nullptr || node.as<Reduce>() != nullptr) {
      return follows_operand(node, 0);
    }
    return node.as<Fill>() != nullptr ||
           (node.as<Pointwise>() != nullptr && std::ranges::all_of(node.operands, [&](NodeId id) {
              return has_rows(graph_[id].shape);
            }));
  }

  void pass_needs_on(NodeId id) {
    const Node& node = graph_[id];
    Need& need = needs_[id];
    need.is_whole |= !can_shrink(node, need);
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      Need& operand = needs_[node.operands[i]];
      operand.is_whole |= need.is_whole || !follows_operand(node, i);
      operand.feeds_matmul |= need.feeds_matmul || node.as<Matmul>() != nullptr;
    }
  }

  NodeId last_of(NodeId id) {
    const auto [known, is_new] = lasts_.try_emplace(id);
    if (is_new) {
      const DType type = at(id).type;
      const Shape shape = at(id).shape;
      const NodeId rows = append({Reshape{}, {id}, type, {batch_, count_, shape.back()}});
      const NodeId last = append(
          {Slice{{0, count_ - kept_, 0}, {1, 1, 1}}, {rows}, type, {batch_, kept_, shape.back()}});
      known->second = append({Reshape{}, {last}, type, shortened(shape)});
    }
    return known->second;
  }

  const Graph& graph_;
  const Expr batch_;
  const Expr count_;
  const Expr kept_;
  std::vector<Need> needs_;
  std::unordered_map<NodeId, NodeId> lasts_;
};

}  // namespace

Graph keep_last_positions(Graph graph, std::span<const std::size_t> outputs, const Expr& count,
                          const Expr& kept) {
  const sym::Facts facts(all_of(graph.guards));
  std::vector<std::size_t> chosen;
  const auto shape_of = [&](std::size_t port) { return graph[graph.outputs[port].node].shape; };
  for (const std::size_t port : outputs) {
    const Shape shape = shape_of(port);
    if (shape.size() == 3 && shape[1] != 1 && facts.proves(equal(shape[1], count)) &&
        (chosen.empty() || facts.proves(equal(shape[0], shape_of(chosen[0])[0])))) {
      chosen.push_back(port);
    }
  }
  if (chosen.empty()) {
    return graph;
  }
  const Shape first = shape_of(chosen[0]);
  return Shortener(graph, first[0], first[1], kept).run(chosen);
}

}  // namespace braze::graph
