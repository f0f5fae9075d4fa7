#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "onnx/proto.h"

namespace braze::onnx {
namespace {

using NameSet = std::unordered_set<std::string>;

Port port_of(const ValueInfo& info) {
  Port port{info.name, find_element_type(info.type).value_or(f32), {}};
  for (const auto& [size, name] : info.shape.value_or(std::vector<Dimension>())) {
    port.shape.push_back(size ? format("{}", *size) : name.empty() ? "?" : name);
  }
  return port;
}

/// With some that its graphs define themselves.
void add_reads(const NodeProto& node, NameSet& names) {
  names.insert(node.inputs.begin(), node.inputs.end());
  for (const auto& [key, attribute] : node.attributes) {
    if (const GraphProto* inner = attribute.graph.get()) {
      std::ranges::for_each(inner->nodes, [&](const NodeProto& each) { add_reads(each, names); });
      std::ranges::for_each(inner->outputs,
                            [&](const ValueInfo& each) { names.insert(each.name); });
    }
  }
  names.erase("");
}

void remove_dead_nodes(GraphProto& graph) {
  NameSet needed;
  std::ranges::for_each(graph.outputs, [&](const ValueInfo& each) { needed.insert(each.name); });

  std::vector<NodeProto> live;
  for (NodeProto& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::any_of(node.outputs,
                            [&](const auto& name) { return needed.contains(name); })) {
      add_reads(node, needed);
      live.push_back(std::move(node));
    }
  }
  std::ranges::reverse(live);
  graph.nodes = std::move(live);
}

}  // namespace

void describe_ports(const GraphProto& graph, Metadata& metadata) {
  NameSet weights;
  std::ranges::for_each(graph.initializers, [&](const auto& each) { weights.insert(each.name); });
  for (const ValueInfo& input : graph.inputs) {
    (weights.contains(input.name) ? metadata.overridable : metadata.inputs)
        .push_back(port_of(input));
  }
  std::ranges::transform(graph.outputs, std::back_inserter(metadata.outputs), port_of);
}

GraphProto selected(GraphProto graph, const Selection& selection) {
  std::erase_if(graph.initializers, [&](const TensorProto& tensor) {
    return std::ranges::count(selection.overrides, tensor.name) != 0;
  });
  if (selection.outputs.empty()) {
    return graph;
  }

  std::vector<ValueInfo> outputs;
  for (const std::string& name : selection.outputs) {
    const auto found = std::ranges::find(graph.outputs, name, &ValueInfo::name);
    if (found == graph.outputs.end()) {
      fail_argument("it has no output '{}'", name);
    }
    outputs.push_back(*found);
  }
  graph.outputs = std::move(outputs);
  remove_dead_nodes(graph);
  return graph;
}

}  // namespace braze::onnx
