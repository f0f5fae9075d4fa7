// Rules for the operations that only move elements: reshape, transpose, broadcast and slice.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace braze::graph {

bool is_view(const Node& node);

/// Whether the view gives its operand as it is.
bool is_identity(const Node& view, const Node& operand);

/// One node that does what the view and its operand do together, if there is one.
std::optional<Node> merge_view(const Node& view, const Node& operand);

}  // namespace braze::graph
