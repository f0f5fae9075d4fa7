#pragma once

#include "device/target.h"
#include "graph/rewrites.h"
#include "plan/plan.h"

namespace braze::compiler {

using Lowering = std::function<std::optional<plan::Code>()>;
/// Gives what the lowering does, which within one build of Braze follows from the key alone.
using Memo = std::function<std::optional<plan::Code>(const std::string& key, const Lowering&)>;

/// Plans a graph for all calls that are like the sample, or with none, like the most likely call.
plan::Compiled compile(const graph::Graph& graph, const graph::Sample* sample,
                       const device::Target& target, const graph::Evaluator& evaluate,
                       const Memo& memo = {});

plan::Signature signature_of(const graph::Graph& graph);

}  // namespace braze::compiler
