// Making programs, and what they say of themselves.
#include <algorithm>

#include "api/graph/graph_access.h"
#include "api/graph/program_state.h"
#include "api/jit/access.h"
#include "compiler/compile.h"
#include "reference/reference.h"

namespace braze {
namespace {

Port port(const std::string& name, DType type, const std::vector<sym::Expr>& shape) {
  Port result{name, type, {}};
  for (const sym::Expr& size : shape) {
    result.shape.push_back(size.kind() == sym::Kind::symbol ? std::string(size.name())
                                                            : to_string(size));
  }
  return result;
}

/// For a call whose inputs are dense and not empty.
std::size_t typical_kernel_count(const plan::Plan& plan) {
  std::size_t count = 0;
  for (std::size_t step = 0; step < plan.steps.size(); ++step) {
    const auto* kernel = std::get_if<plan::KernelStep>(&plan.steps[step]);
    count += kernel == nullptr || kernel->can_share == 0 ? 1 : 0;
    step += kernel != nullptr ? kernel->replaces : 0;
  }
  return count;
}

}  // namespace

Program make_program(const graph::Graph& signature, const std::vector<Port>& declared_outputs,
                     std::size_t operation_count, const GraphSource& source, const Device& device) {
  jit::Context& context = Access::context(device);
  const auto plan_for = [&context](const graph::Graph& graph, const graph::Sample* sample) {
    return compiler::compile(graph, sample, context.device().target(), reference::evaluate);
  };
  const auto planner = [=](const graph::Sample& sample) {
    return plan_for(*source(&sample), &sample);
  };

  const std::shared_ptr<Program::State> state(new Program::State{
      device, {compiler::signature_of(signature), planner, context}, operation_count});

  if (const std::optional<graph::Graph> likely = source(nullptr)) {
    for (const auto& [name, node] : likely->outputs) {
      state->outputs.push_back(port(name, (*likely)[node].type, (*likely)[node].shape));
    }
    plan::Compiled compiled = plan_for(*likely, nullptr);
    state->kernel_count = typical_kernel_count(compiled.plan);
    state->dispatcher.adopt(std::move(compiled));
  } else {
    state->outputs = declared_outputs;
  }
  return Program(state);
}

Program make_program(const graph::Graph& graph, const Device& device) {
  const auto operations = std::ranges::count_if(graph.nodes, [](const graph::Node& node) {
    return node.as<graph::Input>() == nullptr && node.as<graph::Constant>() == nullptr;
  });
  return make_program(
      graph, {}, operations, [graph](const graph::Sample*) { return graph; }, device);
}

Program compile(const Graph& graph, const Device& device) {
  return make_program(GraphAccess::finish(graph), device);
}

std::vector<Port> Program::inputs() const {
  std::vector<Port> ports;
  for (const plan::Input& input : state_->dispatcher.signature()) {
    ports.push_back(port(input.name, input.type, input.shape));
  }
  return ports;
}

std::vector<Port> Program::outputs() const {
  return state_->outputs;
}

Device Program::device() const {
  return state_->device;
}

std::size_t Program::operation_count() const {
  return state_->operation_count;
}

std::size_t Program::kernel_count() const {
  return state_->kernel_count;
}

}  // namespace braze
