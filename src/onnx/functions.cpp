// Replaces the calls of a model's own functions by their bodies.

#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "onnx/proto.h"

namespace braze::onnx {
namespace {

/// One call of a function, or the main graph.
struct Frame {
  const Opsets* opsets;
  /// Makes the body's own names unlike all others.
  std::string suffix;
  std::unordered_map<std::string, std::string> arguments;
  Attributes attributes;

  std::string rename(const std::string& name) const {
    const auto argument = arguments.find(name);
    return argument != arguments.end() ? argument->second : name.empty() ? name : name + suffix;
  }
};

class Inliner {
 public:
  explicit Inliner(const ModelProto& model) : model_(model) {
    for (const FunctionProto& function : model.functions) {
      functions_[{function.op, function.overload}] = &function;
    }
  }

  void append(NodeProto original, const Frame& frame, int depth, std::vector<NodeProto>& result) {
    if (++node_count_ > max_nodes) {
      fail(ErrorKind::unsupported, "its functions expand to more than {} nodes", max_nodes);
    }
    NodeProto node = bind(std::move(original), frame, depth);
    if (const auto found = functions_.find({node.op, node.overload}); found != functions_.end()) {
      expand(*found->second, std::move(node), depth, result);
    } else {
      result.push_back(std::move(node));
    }
  }

 private:
  void append_body(const std::vector<NodeProto>& nodes, const Frame& frame, int depth,
                   std::vector<NodeProto>& result) {
    if (depth > max_nesting) {
      fail(ErrorKind::unsupported, "its functions and graphs nest more than {} deep", max_nesting);
    }
    for (const NodeProto& node : nodes) {
      append(node, frame, depth, result);
    }
  }

  GraphProto graph(const GraphProto& graph, const Frame& frame, int depth) {
    GraphProto result = {{}, graph.initializers, graph.inputs, graph.outputs};
    for (TensorProto& tensor : result.initializers) {
      tensor.name = frame.rename(tensor.name);
    }
    for (std::vector<ValueInfo>* ports : {&result.inputs, &result.outputs}) {
      for (ValueInfo& port : *ports) {
        port.name = frame.rename(port.name);
      }
    }
    append_body(graph.nodes, frame, depth, result.nodes);
    return result;
  }

  /// The node with the frame's names, attributes and version.
  NodeProto bind(NodeProto node, const Frame& frame, int depth) {
    for (std::vector<std::string>* names : {&node.inputs, &node.outputs}) {
      for (std::string& name : *names) {
        name = frame.rename(name);
      }
    }
    for (const Opsets* opsets : {&model_.opsets, frame.opsets}) {
      if (const auto found = opsets->find(node.domain); found != opsets->end()) {
        node.version = found->second;
      }
    }

    Attributes bound;
    for (auto& [name, attribute] : node.attributes) {
      if (attribute.graph) {
        attribute.graph = std::make_shared<GraphProto>(graph(*attribute.graph, frame, depth + 1));
      }
      if (attribute.reference.empty()) {
        bound[name] = std::move(attribute);
      } else if (frame.attributes.contains(attribute.reference)) {
        bound[name] = frame.attributes.at(attribute.reference);
      }
    }
    node.attributes = std::move(bound);
    return node;
  }

  void expand(const FunctionProto& function, NodeProto call, int depth,
              std::vector<NodeProto>& result) {
    if (call.inputs.size() > function.inputs.size() ||
        call.outputs.size() > function.outputs.size()) {
      fail_argument("a call of '{}' has more inputs or outputs than the function", function.op);
    }

    Frame frame = {
        &function.opsets, format("\t(call {})", node_count_), {}, std::move(call.attributes)};
    frame.attributes.insert(function.defaults.begin(), function.defaults.end());
    call.inputs.resize(function.inputs.size());
    for (std::size_t i = 0; i < function.inputs.size(); ++i) {
      frame.arguments[function.inputs[i]] = call.inputs[i];
    }
    append_body(function.nodes, frame, depth + 1, result);

    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      if (!call.outputs[i].empty()) {
        NodeProto& copy = result.emplace_back();
        copy.name = call.name;
        copy.op = "Identity";
        copy.version = 1;
        copy.inputs = {frame.rename(function.outputs[i])};
        copy.outputs = {call.outputs[i]};
      }
    }
  }

  const ModelProto& model_;
  std::map<std::pair<std::string, std::string>, const FunctionProto*> functions_;
  std::size_t node_count_ = 0;
};

}  // namespace

GraphProto inline_functions(ModelProto model) {
  Inliner inliner(model);
  const Frame frame = {&model.opsets, "", {}, {}};
  std::vector<NodeProto> nodes = std::exchange(model.graph.nodes, {});
  model.graph.nodes.reserve(nodes.size());
  for (NodeProto& node : nodes) {
    inliner.append(std::move(node), frame, 0, model.graph.nodes);
  }
  return std::move(model.graph);
}

}  // namespace braze::onnx
