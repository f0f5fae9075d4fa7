// Divides a graph between Braze and onnxruntime.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <set>
#include <vector>

namespace braze::provider {

/// Nodes that can run as one program: no path between two of them leads through any other node.
struct Part {
  /// Each after those that it reads from.
  std::vector<Ort::ConstNode> nodes;
  std::vector<Ort::ConstValueInfo> constants;
  std::vector<Ort::ConstValueInfo> inputs;
  std::vector<Ort::ConstValueInfo> outputs;
};

/// Of the nodes whose operators and types Braze has, but for those whose ids are `refused`.
std::vector<Part> parts_of(Ort::ConstGraph graph, const std::set<std::size_t>& refused);

/// Null unless it is known to be a tensor.
Ort::ConstTensorTypeAndShapeInfo tensor_type_of(Ort::ConstValueInfo value);

}  // namespace braze::provider
