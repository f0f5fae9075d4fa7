// A cross entropy looks up one logit in each row, which keeps all of them in memory. As the sum of
// a row with zeros elsewhere, it is found with the log-sum-exp, while the matmul still has them.
#include <algorithm>

#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"

namespace braze::graph {
namespace {

/// A log-softmax with its casts has no more between the logits and its result.
constexpr std::size_t most_steps = 6;

class Picker : Appender {
 public:
  explicit Picker(const AnchorTest& can_reduce) : can_reduce_(can_reduce) {}

  Graph run(Graph graph) && {
    survey(graph);
    return rebuild(std::move(graph), [&](NodeId id, Node node, std::vector<Node>& nodes) {
      nodes_ = &nodes;
      const auto steps = picks_.find(id);
      return steps == picks_.end() ? append(std::move(node))
                                   : pick(node.operands[0], node.operands[1], steps->second);
    });
  }

 private:
  static int last_axis(const Node& node) { return static_cast<int>(node.shape.size()) - 1; }

  static Shape of_rows(Shape shape) {
    shape.back() = 1;
    return shape;
  }

  static bool is_even_along_rows(const std::vector<Node>& nodes, NodeId id) {
    const Node& node = nodes[id];
    return node.as<Fill>() != nullptr ||
           (node.as<Broadcast>() != nullptr && nodes[node.operands[0]].shape.back() == 1);
  }

  void survey(const Graph& graph) {
    std::vector<bool> follows_matmul;
    std::vector<bool> is_reduced(graph.nodes.size());
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      const Node& node = graph[id];
      const bool keeps_positions = node.as<Pointwise>() != nullptr || node.as<Reshape>() != nullptr;
      follows_matmul.push_back(
          keeps_positions ? std::ranges::any_of(node.operands,
                                                [&](NodeId each) { return follows_matmul[each]; })
                          : node.as<Matmul>() != nullptr && can_reduce_(graph, id));

      if (const auto* reduce = node.as<Reduce>();
          reduce != nullptr && reduce->axes == std::vector{last_axis(node)}) {
        is_reduced[node.operands[0]] = follows_matmul[node.operands[0]] && is_float(node.type);
      }
      if (const auto* gather = node.as<GatherElements>();
          gather != nullptr && gather->axis == last_axis(node) &&
          node.shape == of_rows(graph[node.operands[0]].shape)) {
        find_reduced_source(graph, id, is_reduced);
      }
    }
  }

  void find_reduced_source(const Graph& graph, NodeId gather, const std::vector<bool>& is_reduced) {
    const auto varies = [&](NodeId id) { return !is_even_along_rows(graph.nodes, id); };
    std::size_t steps = 0;
    for (NodeId id = graph[gather].operands[0]; !is_reduced[id]; ++steps) {
      const Node& node = graph[id];
      if (steps == most_steps || node.as<Pointwise>() == nullptr ||
          std::ranges::count_if(node.operands, varies) != 1) {
        return;
      }
      id = *std::ranges::find_if(node.operands, varies);
    }
    picks_[gather] = steps;
  }

  /// From a node that is so many pointwise steps behind the one that is reduced.
  NodeId pick(NodeId id, NodeId indices, std::size_t steps) {
    if (steps == 0) {
      return pick_by_sum(id, indices);
    }
    Node node = at(id);
    node.shape = of_rows(node.shape);
    for (NodeId& operand : node.operands) {
      if (is_even_along_rows(*nodes_, operand)) {
        Node even = at(operand);
        even.shape = node.shape;
        operand = append(std::move(even));
      } else {
        operand = pick(operand, indices, steps - 1);
      }
    }
    return append(std::move(node));
  }

  NodeId pick_by_sum(NodeId id, NodeId indices) {
    const DType type = at(id).type;
    const Shape shape = at(id).shape;
    const int axis = last_axis(at(id));
    const NodeId columns = append({Iota{axis}, {}, i64, shape});
    // It is the indices, but an index out of range still fails the run.
    const NodeId checked = append({GatherElements{axis}, {columns, indices}, i64, of_rows(shape)});
    const NodeId wanted = view(Broadcast{}, checked, shape);

    const NodeId is_wanted =
        append({Pointwise{ScalarOp::equal}, {columns, wanted}, boolean, shape});
    const NodeId zeros = append({Fill{Scalar::from_integer(type, 0)}, {}, type, shape});
    const NodeId only = append({Pointwise{ScalarOp::select}, {is_wanted, id, zeros}, type, shape});
    return append({Reduce{ScalarOp::add, {axis}}, {only}, type, of_rows(shape)});
  }

  const AnchorTest& can_reduce_;
  /// For each lookup that becomes a sum, the steps back to what is summed.
  std::map<NodeId, std::size_t> picks_;
};

}  // namespace

Graph reduce_row_picks(Graph graph, const AnchorTest& can_reduce) {
  return Picker(can_reduce).run(std::move(graph));
}

}  // namespace braze::graph
