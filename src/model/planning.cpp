#include "model/planning.h"

#include <algorithm>

#include "compiler/compile.h"
#include "graph/control_flow.h"
#include "graph/symbols.h"
#include "model/lowered.h"
#include "reference/reference.h"

namespace braze::model {
namespace {

plan::Compiled plan_graph(const Source& source, graph::Graph graph, const graph::Sample* sample,
                          const compiler::BlockCompiler& compile_block) {
  const std::optional<DType> precision = source.precision();
  if (!precision || !has_control_flow(graph)) {
    return compiler::compile_nested(std::move(graph), sample, compile_block);
  }
  return compiler::compile_nested(
      std::move(graph), sample, [=](graph::Graph block, const graph::Sample* call) {
        return compile_block(narrow_matmuls(std::move(block), *precision), call);
      });
}

/// Whether other values of its inputs would make it another graph, as an If on one of them does.
bool assumes_values(const graph::Graph& graph) {
  graph::Symbols guarded;
  guarded.add(graph.guards);
  return std::ranges::any_of(graph.inputs, [&](const graph::InputPort& port) {
    return std::ranges::any_of(port.values,
                               [&](const sym::Expr& value) { return guarded.contains(value); });
  });
}

/// An output whose shape does not follow from the inputs' is as the source declares it.
std::vector<plan::Port> outputs_of(const Source& source, const graph::Graph& graph) {
  graph::Symbols late;
  for (const graph::Node& node : graph.nodes) {
    if (const graph::ControlFlow* flow = node.control_flow()) {
      late.add(flow->defines);
    }
  }
  const auto is_late = [&](const sym::Expr& size) {
    return std::ranges::any_of(symbols_of(size),
                               [&](const sym::Expr& symbol) { return late.contains(symbol); });
  };

  const std::vector<plan::Port> declared = source.declared_outputs();
  const bool is_one_of_many = assumes_values(graph);
  std::vector<plan::Port> outputs;
  for (const graph::OutputPort& port : graph.outputs) {
    const graph::Node& node = graph[port.node];
    const bool is_unknown =
        is_open(graph[producer_of(graph, port.node)]) || std::ranges::any_of(node.shape, is_late);
    const plan::Port* own = declared.empty() ? nullptr : &declared[outputs.size()];
    const bool defers = own != nullptr && (is_unknown || (is_one_of_many && !own->shape.empty()));
    outputs.push_back(defers ? *own : port_of(port.name, node.type, node.shape));
  }
  return outputs;
}

}  // namespace

Plans likely_plans(const Source& source, const device::Target& target,
                   const BeforeCompiling& before) {
  std::optional<graph::Graph> likely = source.graph_for(nullptr);
  if (!likely) {
    return {source.declared_outputs(), {}, before};
  }
  Plans result{outputs_of(source, *likely), {}, before};
  result.plans.push_back(
      plan_graph(source, std::move(*likely), nullptr, block_compiler(target, before)));
  return result;
}

compiler::BlockCompiler block_compiler(const device::Target& target,
                                       const BeforeCompiling& before) {
  // Every routine has a copy of the function.
  const auto shared = std::make_shared<const device::Target>(target);
  return [shared, before](graph::Graph graph, const graph::Sample* sample) {
    plan::Compiled compiled =
        compiler::compile(std::move(graph), sample, *shared, reference::evaluate, lower_once);
    // An illegal call has a plan too, which refuses it before any kernel is asked for.
    if (before) {
      compiled.code = [before, code = std::move(compiled.code)](int kernel, int variant) {
        before();
        return code(kernel, variant);
      };
    }
    return compiled;
  };
}

plan::Routine routine_of(const std::shared_ptr<const Source>& source,
                         const compiler::BlockCompiler& compile_block,
                         std::vector<plan::Compiled> plans) {
  const auto plan = [=](const graph::Sample* sample) -> std::optional<plan::Compiled> {
    std::optional<graph::Graph> graph = source->graph_for(sample);
    if (!graph) {
      return std::nullopt;
    }
    return plan_graph(*source, std::move(*graph), sample, compile_block);
  };
  return {.inputs = compiler::signature_of(source->signature()),
          .plan = plan,
          .plans = std::move(plans)};
}

plan::Port port_of(const std::string& name, DType type, const graph::Shape& shape) {
  plan::Port port{name, type, {}};
  for (const sym::Expr& size : shape) {
    port.shape.push_back(size.kind() == sym::Kind::symbol ? size.name() : to_string(size));
  }
  return port;
}

}  // namespace braze::model
