// Outputs that are an input with more appended, as a decoder's keys and values are.
#pragma once

#include "graph/graph.h"

namespace braze::graph {

/// Positions among a graph's inputs and outputs.
struct Growth {
  std::size_t past;
  std::size_t present;
  int axis;
};

/// Each input with an open size that one output extends along that axis, and that nothing else
/// reads.
std::vector<Growth> find_growths(const Graph& graph);

/// Adds an input for each growth: its store, which is the past with room to spare along the axis.
Graph with_stores(Graph graph, const std::vector<Growth>& growths);

/// The same, and each present becomes its store with the new elements written in. The pasts then
/// give only their shapes. One more output, of the shape [length, 0], tells how long the presents
/// are.
Graph grow_in_place(const Graph& graph, const std::vector<Growth>& growths);

}  // namespace braze::graph
