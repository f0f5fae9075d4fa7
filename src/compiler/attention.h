// An Attention node as kernels for NVIDIA's tensor cores.
#pragma once

#include "device/target.h"
#include "graph/graph.h"
#include "plan/plan.h"

namespace braze::compiler {

bool has_attention_kernel(const device::Target& target);

/// Its buffers are the result and then the node's operands.
struct AttentionKernel {
  /// Equal for the nodes that one kernel serves.
  std::string key;
  std::vector<sym::Expr> symbols;
  /// What the node gives each symbol.
  std::vector<sym::Expr> values;
  std::vector<plan::Variant> variants;
  std::vector<plan::Code> code;
};

AttentionKernel attention_kernel(const graph::Graph& graph, const graph::Node& node,
                                 const device::Target& target);

/// CUDA, to follow the constants that attention_kernel defines.
std::string_view attention_source();

}  // namespace braze::compiler
