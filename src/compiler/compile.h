#pragma once

#include "device/target.h"
#include "graph/rewrites.h"
#include "plan/plan.h"

namespace braze::compiler {

/// Plans a graph for all calls that are like the sample, or with none, like the most likely call.
plan::Compiled compile(const graph::Graph& graph, const graph::Sample* sample,
                       const device::Target& target, const graph::Evaluator& evaluate);

plan::Signature signature_of(const graph::Graph& graph);

}  // namespace braze::compiler
