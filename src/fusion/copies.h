#pragma once

#include "fusion/partition.h"

namespace braze::fusion {

/// Adds a copy wherever memory cannot simply be shared: for an output that would be an input, a
/// constant or another output, and for an input that goes straight into a matmul, which takes no
/// strides. The latter is skipped at run time when the input is dense.
graph::Graph insert_copies(graph::Graph graph);

/// A scatter starts as a copy of its data, which is skipped at run time if that is state. Those
/// steps go first, so that they part no other two.
Partition start_with_state_copies(const graph::Graph& graph, Partition partition);

/// A copy is a transpose that moves no axis, which no simplified graph has.
bool is_copy(const graph::Node& node);

}  // namespace braze::fusion
