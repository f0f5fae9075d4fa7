// Concatenations that need no kernel, since attention writes its results straight into them. The
// gradients of queries, keys and values that come from one matmul are such.
#pragma once

#include <optional>
#include <vector>

#include "graph/attention.h"

namespace braze::fusion {

struct Join {
  struct Part {
    /// A Result of an Attention node.
    graph::NodeId result;
    /// Where it lies in the whole.
    graph::HeadMatrix matrix;
  };

  graph::NodeId whole;
  std::vector<Part> parts;
};

/// If the node has each element of some such results once, by way of a concatenation, reshapes and
/// transposes that nothing else reads. `users` is the graph's sole_users.
std::optional<Join> find_join(const graph::Graph& graph,
                              const std::vector<std::optional<graph::NodeId>>& users,
                              graph::NodeId whole);

}  // namespace braze::fusion
