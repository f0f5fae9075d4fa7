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
          std::ranges::count(types, node.type) == 0 || stored_weights(node).empty()) {
        continue;
      }
      if (const auto bias = find_bias(graph, users, id); !bias || is_constant(bias->row)) {
        (members_[id] = &family_of(id))->push_back({id, bias});
      }
    }
  }

  NodeId add(NodeId id, Node node, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    if (const auto sum = merged_sums_.extract(id)) {
      return node.operands[sum.mapped()];
    }
    const auto member = members_.find(id);
    if (member == members_.end() || member->second->size() < 2) {
      return append(std::move(node));
    }

    const Family* family = member->second;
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

  /// The constants that hold a matmul's weights: those themselves, or the operands that they are
  /// decoded from, which have a row for each column of the result. Empty if there are none.
  std::vector<NodeId> stored_weights(const Node& matmul) const {
    const Node& weights = graph_[matmul.operands[1]];
    const auto* format = weights.as<Dequantize>();
    std::vector<NodeId> stored = {matmul.operands[1]};
    if (format != nullptr && format->levels.empty() && matmul.as<Matmul>()->b_transposed) {
      stored = weights.operands;
    }
    return std::ranges::all_of(stored, [&](NodeId id) { return is_constant(id); })
               ? stored
               : std::vector<NodeId>();
  }

  /// Those that can be one matmul.
  Family& family_of(NodeId id) {
    const Node& node = graph_[id];
    const auto [a_transposed, b_transposed, allows_int8] = *node.as<Matmul>();
    const bool can_join = node.shape.back().constant().value_or(1) % width_step == 0;
    std::vector<std::int64_t> key = {node.operands[0], can_join ? -1 : id, a_transposed,
                                     b_transposed, allows_int8};
    if (const auto* format = graph_[node.operands[1]].as<Dequantize>()) {
      key.insert(key.end(), {format->bits, format->block});
    }
    for (const NodeId stored : stored_weights(node)) {
      key.push_back(static_cast<std::int64_t>(graph_[stored].type));
    }
    return families_[key];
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
    std::vector<NodeId> stored = stored_weights(first);
    for (std::size_t i = 0; i < stored.size(); ++i) {
      Node joined{Concat{axis}, {}, graph_[stored[i]].type, graph_[stored[i]].shape};
      joined.shape[axis] = width;
      for (const Part& part : family) {
        joined.operands.push_back(append(graph_[stored_weights(graph_[part.matmul])[i]]));
      }
      stored[i] = append(std::move(joined));
    }

    Node weights = graph_[first.operands[1]];
    if (weights.as<Dequantize>() == nullptr) {
      return stored[0];
    }
    weights.operands = std::move(stored);
    weights.shape[axis] = width;
    return append(std::move(weights));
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
  std::map<std::vector<std::int64_t>, Family> families_;
  std::unordered_map<NodeId, Family*> members_;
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
