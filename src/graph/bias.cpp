#include "graph/bias.h"

namespace braze::graph {
namespace {

/// What the node repeats along all but its last axis, if that needs no kernel.
std::optional<NodeId> row_in(const Graph& graph, NodeId id, const sym::Expr& width) {
  id = graph[id].as<Broadcast>() != nullptr ? graph[id].operands[0] : id;
  const Shape& shape = graph[id].shape;
  if (shape.empty() || shape.back() != width || sym::product(shape) != width) {
    return std::nullopt;
  }

  while (graph[id].as<Reshape>() != nullptr) {
    id = graph[id].operands[0];
  }
  const bool is_stored = graph[id].as<Constant>() != nullptr || graph[id].as<Input>() != nullptr;
  return is_stored ? std::optional(id) : std::nullopt;
}

}  // namespace

std::optional<Addition> find_addition(const Graph& graph,
                                      std::span<const std::optional<NodeId>> users, NodeId id) {
  while (users[id] && graph[*users[id]].as<Reshape>() != nullptr) {
    id = *users[id];
  }
  if (!users[id]) {
    return std::nullopt;
  }

  const Node& sum = graph[*users[id]];
  return sum.as<Pointwise>() != nullptr && sum.scalar_op() == ScalarOp::add
             ? std::optional(Addition{*users[id], sum.operands[0] == id ? 0 : 1})
             : std::nullopt;
}

std::optional<Bias> find_bias(const Graph& graph, std::span<const std::optional<NodeId>> users,
                              NodeId matmul) {
  const std::optional<Addition> addition = find_addition(graph, users, matmul);
  if (!addition || graph[matmul].shape.size() != 2) {
    return std::nullopt;
  }

  const auto [sum, side] = *addition;
  const std::optional<NodeId> row =
      row_in(graph, graph[sum].operands[1 - side], graph[matmul].shape[1]);
  return row ? std::optional(Bias{sum, side, *row}) : std::nullopt;
}

}  // namespace braze::graph
