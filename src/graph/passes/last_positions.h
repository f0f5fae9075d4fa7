#pragma once

#include <span>

#include "graph/graph.h"

namespace braze::graph {

/// Those of the outputs that are [batch, count, width] keep no more than their last `kept`
/// positions. The work that only they need shrinks with them, as far up as the operand of one
/// matmul: for logits, that is the head and the norm before it.
Graph keep_last_positions(Graph graph, std::span<const std::size_t> outputs, const sym::Expr& count,
                          const sym::Expr& kept);

}  // namespace braze::graph
