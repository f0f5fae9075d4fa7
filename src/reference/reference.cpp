#include "reference/reference.h"

#include "base/error.h"
#include "graph/shape.h"
#include "symbolic/tape.h"

namespace braze::reference {
namespace {

const Array& input_for(const graph::InputPort& port, const Arrays& inputs) {
  const auto found = inputs.find(port.name);
  if (found == inputs.end()) {
    fail_argument("input '{}' is missing", port.name);
  }
  return found->second;
}

[[noreturn]] void fail_shape(const graph::InputPort& port, const Array& array) {
  fail_argument("input '{}' has the shape [{}], which does not match {}", port.name,
                join(array.shape), graph::shape_text(port.shape));
}

void bind_symbol(const sym::Expr& size, std::int64_t value, graph::Sample& sample) {
  if (size.kind() != sym::Kind::symbol) {
    return;
  }
  if (!size.bounds().contains(value) || sym::floor_mod(value, size.divisor()) != 0) {
    fail_argument("the size '{}' is {}, which its declaration does not allow", size.name(), value);
  }
  sample.emplace(size, value);
}

void check_conditions(const graph::Graph& graph, const graph::Sample& sizes) {
  for (const sym::Expr& guard : graph.guards) {
    if (sym::evaluate(guard, sizes) == 0) {
      fail_argument("the graph was specialised for calls in which {}", guard);
    }
  }
  for (const sym::Requirement& requirement : graph.requirements) {
    if (sym::evaluate(requirement.condition, sizes) == 0) {
      fail_argument("{}", sym::explain(requirement, sizes));
    }
  }
}

/// How many nodes and outputs read each node.
std::vector<int> count_uses(const graph::Graph& graph) {
  std::vector<int> uses(graph.nodes.size());
  for (const graph::Node& node : graph.nodes) {
    for (const graph::NodeId operand : node.operands) {
      ++uses[operand];
    }
  }
  for (const graph::OutputPort& port : graph.outputs) {
    ++uses[port.node];
  }
  return uses;
}

}  // namespace

graph::Sample bind_sizes(const std::vector<graph::InputPort>& ports, const Arrays& inputs) {
  graph::Sample sample;
  for (const graph::InputPort& port : ports) {
    const Array& array = input_for(port, inputs);
    if (array.shape.size() != port.shape.size() || array.elements.size() < port.values.size()) {
      fail_shape(port, array);
    }
    for (std::size_t axis = 0; axis < port.shape.size(); ++axis) {
      bind_symbol(port.shape[axis], array.shape[axis], sample);
    }
    for (std::size_t i = 0; i < port.values.size(); ++i) {
      const Element element = array.elements[i];
      const auto bits = static_cast<std::int64_t>(element.to_scalar(array.type).bits());
      bind_symbol(port.values[i], is_float(array.type) ? bits : element.integer(), sample);
    }
  }

  for (const graph::InputPort& port : ports) {
    const Array& array = input_for(port, inputs);
    for (std::size_t axis = 0; axis < port.shape.size(); ++axis) {
      if (sym::evaluate(port.shape[axis], sample) != array.shape[axis]) {
        fail_shape(port, array);
      }
    }
  }
  return sample;
}

Arrays run(const graph::Graph& graph, const Arrays& inputs) {
  const graph::Sample sizes = bind_sizes(graph.inputs, inputs);
  check_conditions(graph, sizes);

  std::vector<Array> values(graph.nodes.size());
  for (const graph::InputPort& port : graph.inputs) {
    values[port.node] = input_for(port, inputs);
    if (values[port.node].type != graph[port.node].type) {
      fail_argument("input '{}' is {}, not {}", port.name, values[port.node].type,
                    graph[port.node].type);
    }
  }

  std::vector<int> uses = count_uses(graph);
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    const graph::Node& node = graph.nodes[id];
    if (node.as<graph::Input>() != nullptr) {
      continue;
    }

    std::vector<const Array*> operands;
    operands.reserve(node.operands.size());
    for (const graph::NodeId operand : node.operands) {
      operands.push_back(&values[operand]);
    }
    values[id] = run_node(node, operands, sizes);
    for (const graph::NodeId operand : node.operands) {
      if (--uses[operand] == 0) {
        values[operand] = {};
      }
    }
  }

  Arrays outputs;
  for (const graph::OutputPort& port : graph.outputs) {
    outputs[port.name] = values[port.node];
  }
  return outputs;
}

SharedBytes evaluate(const graph::Graph& graph) {
  return SharedBytes::own(run(graph, {}).begin()->second.to_bytes());
}

}  // namespace braze::reference
