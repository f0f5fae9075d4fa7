// Which of a model's nodes a step's error about an index can be from.
#pragma once

#include <span>

#include "graph/graph.h"
#include "plan/plan.h"
#include "schedule/formula/group.h"

namespace braze::compiler {

/// `stored` says which nodes are in memory, as in fusion::Partition.
plan::IndexChecks index_checks_of(const graph::Graph& graph, const std::vector<bool>& stored,
                                  std::span<const schedule::Group> groups);
/// Of a step that computes the whole graph.
plan::IndexChecks index_checks_of(const graph::Graph& graph);

}  // namespace braze::compiler
