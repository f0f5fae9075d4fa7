// Squeeze-and-excite multiplies each channel of each picture by a gate, and then a matmul mixes the
// channels. Gating the weights instead, once for each picture, spares a pass over the pictures.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"
#include "graph/views.h"

namespace braze::graph {
namespace {

/// A picture has at least so many pixels for each filter, or its weights cost as much as it does.
constexpr std::int64_t pixels_per_filter = 4;
/// For pictures of any size. Networks have no more filters than this while their pictures are
/// large.
constexpr std::int64_t few_filters = 64;

/// A hard sigmoid with its casts and views has no more steps after its clamp.
constexpr int most_gate_steps = 8;

struct Range {
  float lowest = -INFINITY;
  float highest = INFINITY;
};

/// What the node's elements lie in, unless they are NaN.
Range range_of(const Graph& graph, NodeId id, int steps = most_gate_steps) {
  const Node& node = graph[id];
  if (const auto* fill = node.as<Fill>()) {
    const auto value = static_cast<float>(fill->value.as_double());
    return {value, value};
  }
  if (steps == 0 || !is_float(node.type)) {
    return {};
  }
  const auto of = [&](int operand) { return range_of(graph, node.operands[operand], steps - 1); };
  if (is_view(node) || operands_of(node, ScalarOp::cast) != nullptr) {
    return of(0);
  }
  if (operands_of(node, ScalarOp::sigmoid) != nullptr) {
    return {0, 1};
  }
  if (node.as<Pointwise>() == nullptr || node.operands.size() != 2) {
    return {};
  }

  const Range a = of(0);
  const Range b = of(1);
  const bool are_positive = a.lowest >= 0 && b.lowest > 0;
  switch (node.as<Pointwise>()->op) {
    case ScalarOp::min:
      return {std::min(a.lowest, b.lowest), std::min(a.highest, b.highest)};
    case ScalarOp::max:
      return {std::max(a.lowest, b.lowest), std::max(a.highest, b.highest)};
    case ScalarOp::mul:
      return are_positive ? Range{0, a.highest * b.highest} : Range();
    case ScalarOp::div:
      return are_positive ? Range{0, a.highest / b.lowest} : Range();
    default:
      return {};
  }
}

/// A matmul's first operand, as [pictures, pixels..., channels] times [pictures, 1..., channels].
struct Gated {
  NodeId pictures;
  NodeId gates;
};

sym::Expr pixels_of(const Shape& shape) {
  return sym::product(std::span(shape).subspan(1, shape.size() - 2));
}

std::optional<Gated> find_gated(const Graph& graph, NodeId matmul,
                                const std::vector<std::optional<NodeId>>& users) {
  const Node& node = graph[matmul];
  const Node& rows = graph[node.operands[0]];
  if (node.as<Matmul>()->a_transposed || node.shape.size() != 2 || rows.as<Reshape>() == nullptr ||
      rows.type != node.type || graph[node.operands[1]].as<Dequantize>() != nullptr ||
      !users[node.operands[0]] || !users[rows.operands[0]]) {
    return std::nullopt;
  }

  const Shape& shape = graph[rows.operands[0]].shape;
  const NodeId* factors = operands_of(graph[rows.operands[0]], ScalarOp::mul);
  if (factors == nullptr || shape.size() < 3 || shape.back() != rows.shape.back()) {
    return std::nullopt;
  }
  const sym::Expr pixels = pixels_of(shape);
  if (less_equal(node.shape[1], pixels.constant() ? pixels / pixels_per_filter : few_filters) !=
      1) {
    return std::nullopt;
  }

  Shape of_gates(shape.size(), 1);
  of_gates.front() = shape.front();
  of_gates.back() = shape.back();
  for (const int side : {0, 1}) {
    const Node& spread = graph[factors[side]];
    if (spread.as<Broadcast>() != nullptr && graph[spread.operands[0]].shape == of_gates) {
      // With a larger gate, a weight could overflow where the pictures do not.
      const auto [lowest, highest] = range_of(graph, spread.operands[0]);
      if (lowest >= -1 && highest <= 1) {
        return Gated{factors[1 - side], spread.operands[0]};
      }
    }
  }
  return std::nullopt;
}

class Gater : Appender {
 public:
  explicit Gater(std::unordered_map<NodeId, Gated> gated) : gated_(std::move(gated)) {}

  NodeId add(NodeId id, Node node, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    const auto found = gated_.find(id);
    if (found != gated_.end()) {
      node =
          with_gated_weights(node, new_ids_[found->second.pictures], new_ids_[found->second.gates]);
    }
    return new_ids_.emplace_back(append(std::move(node)));
  }

 private:
  Node with_gated_weights(const Node& matmul, NodeId pictures, NodeId gates) {
    const Shape x = at(pictures).shape;
    const Shape weights = at(matmul.operands[1]).shape;
    const Shape batched = {x.front(), weights[0], weights[1]};
    const auto spread = [&](NodeId id, Shape shape) {
      return view(Broadcast{}, view(Reshape{}, id, std::move(shape)), batched);
    };

    Shape of_gates = {x.front(), 1, 1};
    of_gates[matmul.as<Matmul>()->b_transposed ? 2 : 1] = x.back();
    const NodeId b =
        append({Pointwise{ScalarOp::mul},
                {spread(matmul.operands[1], {1, weights[0], weights[1]}), spread(gates, of_gates)},
                matmul.type,
                batched});
    const NodeId a = view(Reshape{}, pictures, {x.front(), pixels_of(x), x.back()});
    const NodeId result =
        append({matmul.operation, {a, b}, matmul.type, {x.front(), pixels_of(x), matmul.shape[1]}});
    return {Reshape{}, {result}, matmul.type, matmul.shape};
  }

  std::unordered_map<NodeId, Gated> gated_;
  std::vector<NodeId> new_ids_;
};

}  // namespace

Graph gate_weights(Graph graph, std::span<const DType> types) {
  std::unordered_map<NodeId, Gated> gated;
  std::vector<std::optional<NodeId>> users;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (graph[id].as<Matmul>() == nullptr || std::ranges::count(types, graph[id].type) == 0) {
      continue;
    }
    if (users.empty()) {
      users = sole_users(graph);
    }
    if (const std::optional<Gated> found = find_gated(graph, id, users)) {
      gated.emplace(id, *found);
    }
  }
  if (gated.empty()) {
    return graph;
  }

  Gater gater(std::move(gated));
  return remove_dead_code(
      rebuild(std::move(graph), [&](NodeId id, Node node, std::vector<Node>& nodes) {
        return gater.add(id, std::move(node), nodes);
      }));
}

}  // namespace braze::graph
