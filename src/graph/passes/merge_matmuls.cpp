#include <algorithm>
#include <map>
#include <unordered_map>

#include "graph/bias.h"
#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"

namespace braze::graph {
namespace {

/// A row of a matmul is as aligned in the merged one if its width is a multiple of this.
constexpr std::int64_t width_step = 8;

/// A matmul with constant weights, and perhaps a constant bias.
struct Part {
  NodeId matmul;
  std::optional<Bias> bias;
};

using Family = std::vector<Part>;

class Merger : Appender {
 public:
  Merger(const Graph& graph, std::span<const DType> types) : graph_(graph) {
    const std::vector<std::optional<NodeId>> users = sole_users(graph);
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      const Node& node = graph[id];
      if (node.as<Matmul>() == nullptr || node.shape.size() != 2 ||
          std::ranges::count(types, node.type) == 0 || !is_constant(node.operands[1])) {
        continue;
      }
      if (const auto bias = find_bias(graph, users, id); !bias || is_constant(bias->row)) {
        family_of(id).push_back({id, bias});
      }
    }
  }

  NodeId add(NodeId id, Node node, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    if (const auto sum = merged_sums_.extract(id)) {
      return node.operands[sum.mapped()];
    }
    const Family* family = node.as<Matmul>() != nullptr ? &family_of(id) : nullptr;
    if (family == nullptr || family->size() < 2 ||
        std::ranges::count(*family, id, &Part::matmul) == 0) {
      return append(std::move(node));
    }

    if (family->front().matmul == id) {
      Node whole = node;
      whole.shape[1] = column_of(*family, -1);
      whole.operands[1] = joined_weights(*family, whole.shape[1]);
      merged_[id] = with_biases(*family, append(std::move(whole)));
    }
    return append({Slice{{0, column_of(*family, id)}, {1, 1}},
                   {merged_.at(family->front().matmul)},
                   node.type,
                   node.shape});
  }

 private:
  bool is_constant(NodeId id) const { return graph_[id].as<Constant>() != nullptr; }

  /// Those that can be one matmul.
  Family& family_of(NodeId id) {
    const Node& node = graph_[id];
    const auto [a_transposed, b_transposed, allows_int8] = *node.as<Matmul>();
    const bool can_join = node.shape.back().constant().value_or(1) % width_step == 0;
    return families_[{node.operands[0], a_transposed, b_transposed, allows_int8, graph_[node.operands[1]].type, can_join ? -1 : id}];
  }

  /// Where a part starts, or with no such part, where they all end.
  sym::Expr column_of(const Family& family, NodeId matmul) const {
    sym::Expr column = 0;
    for (auto part = family.begin(); part != family.end() && part->matmul != matmul; ++part) {
      column = column + graph_[part->matmul].shape[1];
    }
    return column;
  }

  /// No kernel computes it: constants are joined when the plan is loaded.
  NodeId joined_weights(const Family& family, const sym::Expr& width) {
    const Node& first = graph_[family[0].matmul];
    const int axis = first.as<Matmul>()->b_transposed ? 0 : 1;
    const Node& weights = graph_[first.operands[1]];
    Node joined{Concat{axis}, {}, weights.type, weights.shape};
    joined.shape[axis] = width;
    for (const Part& part : family) {
      joined.operands.push_back(append(graph_[graph_[part.matmul].operands[1]]));
    }
    return append(std::move(joined));
  }

  /// Adds the parts' biases to the merged matmul, in place of their own additions.
  NodeId with_biases(const Family& family, NodeId matmul) {
    if (std::ranges::none_of(family, [](const Part& part) { return part.bias.has_value(); })) {
      return matmul;
    }

    const DType type = at(matmul).type;
    const Shape shape = at(matmul).shape;
    std::string bytes;
    for (const auto& [part, bias] : family) {
      if (bias) {
        bytes += graph_[bias->row].as<Constant>()->data.bytes;
        merged_sums_[bias->sum] = bias->matmul_side;
      } else {
        bytes.append(graph_[part].shape[1].value() * size_of(type), '\0');
      }
    }
    const NodeId row =
        append({Constant{SharedBytes::own(std::move(bytes))}, {}, type, {1, shape[1]}});
    const NodeId rows = append({Broadcast{}, {row}, type, shape});
    return append({Pointwise{ScalarOp::add}, {matmul, rows}, type, shape});
  }

  const Graph& graph_;
  std::map<std::tuple<NodeId, bool, bool, bool, DType, NodeId>, Family> families_;
  /// The merged matmuls, each by the first of its family.
  std::unordered_map<NodeId, NodeId> merged_;
  /// The additions still to come whose work is done, each with its Bias::matmul_side.
  std::unordered_map<NodeId, int> merged_sums_;
};

}  // namespace

Graph merge_matmuls(const Graph& graph, std::span<const DType> types) {
  Merger merger(graph, types);
  return rebuild(graph, [&](NodeId id, Node node, std::vector<Node>& nodes) {
    return merger.add(id, std::move(node), nodes);
  });
}

}  // namespace braze::graph
