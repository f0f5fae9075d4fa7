// Finds the bias of a matmul, which libraries add at no cost.
#pragma once

#include <optional>
#include <span>

#include "graph/graph.h"

namespace braze::graph {

struct Addition {
  NodeId sum;
  /// Which of its operands the node is.
  int side;
};

/// The one that alone reads the node, with only reshapes between. `users` are the sole_users.
std::optional<Addition> find_addition(const Graph& graph,
                                      std::span<const std::optional<NodeId>> users, NodeId id);

struct Bias {
  /// The addition, with only reshapes between it and the matmul, and which of its operands that is.
  NodeId sum;
  int matmul_side;
  /// The constant or the input whose elements are added to each row.
  NodeId row;
};

/// Nothing if anything else reads the matmul, or it is batched.
std::optional<Bias> find_bias(const Graph& graph, std::span<const std::optional<NodeId>> users,
                              NodeId matmul);

}  // namespace braze::graph
