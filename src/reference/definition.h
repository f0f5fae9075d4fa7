// Runs a node as the graph that defines it, for values with error bounds or without.
#pragma once

#include <span>
#include <type_traits>
#include <vector>

#include "graph/graph.h"

namespace braze::reference {

/// The graph has no control flow, and takes the node's operands and sizes.
template <typename Pointer, typename Compute>
auto run_definition(const graph::Graph& definition, std::span<Pointer> operands,
                    const graph::Sample& sizes, const Compute& compute) {
  using Value = std::remove_cvref_t<decltype(*operands[0])>;
  std::vector<Value> values(definition.nodes.size());
  std::vector<graph::NodeId> last_users(values.size());
  for (graph::NodeId id = 0; id < std::ssize(values); ++id) {
    for (const graph::NodeId operand : definition[id].operands) {
      last_users[operand] = id;
    }
  }
  for (std::size_t port = 0; port < operands.size(); ++port) {
    values[definition.inputs[port].node] = *operands[port];
  }

  for (graph::NodeId id = 0; id < std::ssize(values); ++id) {
    const graph::Node& node = definition[id];
    std::vector<const Value*> inputs;
    for (const graph::NodeId operand : node.operands) {
      inputs.push_back(&values[operand]);
    }
    if (node.as<graph::Input>() == nullptr) {
      values[id] = compute(node, inputs, sizes);
    }
    // No output is an operand.
    for (const graph::NodeId operand : node.operands) {
      if (last_users[operand] == id) {
        values[operand] = {};
      }
    }
  }

  std::vector<Value> results;
  for (const graph::OutputPort& port : definition.outputs) {
    results.push_back(std::move(values[port.node]));
  }
  return results;
}

}  // namespace braze::reference
