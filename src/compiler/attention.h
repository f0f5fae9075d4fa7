// An Attention node as a kernel: a schedule on a CPU, and a template on NVIDIA's tensor cores.
#pragma once

#include "device/target.h"
#include "graph/graph.h"
#include "plan/plan.h"
#include "schedule/variant.h"

namespace braze::compiler {

/// None if the target has no such kernel.
std::vector<DType> attention_types(const device::Target& target);

/// Its buffers are the result and then the node's operands.
struct AttentionKernel {
  AttentionKernel(const graph::Graph& graph, const graph::Node& node, const device::Target& target);

  /// Equal for the nodes that one kernel serves.
  std::string key() const;
  std::vector<schedule::Variant> variants() const;
  /// For each variant, where those do not build their kernels themselves.
  std::vector<plan::Code> code() const;

  const graph::Graph& graph;
  const graph::Node& node;
  const device::Target& target;
  /// What the node gives each symbol.
  std::vector<sym::Expr> values;
  std::vector<sym::Expr> symbols;
};

/// CUDA, to follow the constants that AttentionKernel defines, in this order.
std::string_view tiles_source();
std::string_view attention_source();

}  // namespace braze::compiler
