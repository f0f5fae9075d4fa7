// What a matmul's kernel can add to its result at no cost. The kernel that reads the sum could add
// it too, but there may be none, or several, and one that waits for memory would read more.
#pragma once

#include <optional>
#include <unordered_map>

#include "device/target.h"
#include "graph/graph.h"

namespace braze::fusion {

struct FreeSum {
  graph::NodeId anchor;
  /// The operands of one or two additions, which alone read the anchor.
  std::optional<graph::NodeId> bias = std::nullopt;
  std::optional<graph::NodeId> residual = std::nullopt;
};

/// Each by its last addition.
std::unordered_map<graph::NodeId, FreeSum> find_free_sums(const graph::Graph& graph,
                                                          const device::Target& target);

}  // namespace braze::fusion
