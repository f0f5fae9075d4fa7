// What it would take to compute a node again in each kernel that uses it, rather than store it.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace braze::fusion {

/// The cost of one element, with everything before it fused, back to inputs, matmuls and
/// reductions.
struct Cost {
  int operations = 0;
  /// The bytes read from tensors that are as large as the node.
  int bytes = 0;
  /// Whether it is arithmetic on a reduction's result, which a row kernel does once for each row.
  bool follows_reduction = false;
  /// Set if it is arithmetic on indices and sizes alone, which a kernel does as it finds addresses.
  std::optional<int> index_operations = std::nullopt;
  /// The gathers of long rows that it combines element for element, as an interpolation does.
  int gathered_rows = 0;
};

std::vector<Cost> estimate_costs(const graph::Graph& graph);

/// Whether computing the node in `places` places moves fewer bytes than storing it, at little work.
bool is_worth_repeating(const graph::Node& node, const Cost& cost, int places);

/// Whether the node only rearranges the elements of one operand, or makes them from nothing.
bool is_view(const graph::Node& node);

/// Whether it costs less than one division.
bool is_cheap(const Cost& cost);

}  // namespace braze::fusion
