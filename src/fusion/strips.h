// An operand that only joins or cuts the rows of other tensors, as a concatenation of channels
// does, need not be copied for a kernel that can load it from those.
#pragma once

#include <functional>
#include <vector>

#include "graph/graph.h"

namespace braze::fusion {

/// The same columns of every row of a node.
struct Strip {
  graph::NodeId source;
  std::int64_t start;
  std::int64_t width;
  /// The length of the rows.
  std::int64_t pitch;
};

/// Those that lie side by side in the anchor's first operand. There are none unless that is a
/// concatenation or a slice of a few, in whole vectors. Nodes under it that are `opaque` are
/// sources, whatever they are.
std::vector<Strip> strips_of(const graph::Graph& graph, graph::NodeId anchor,
                             const std::function<bool(graph::NodeId)>& opaque);

}  // namespace braze::fusion
