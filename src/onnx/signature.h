// The input ports of a model.
#pragma once

#include <vector>

#include "graph/graph.h"
#include "onnx/proto.h"

namespace braze::onnx {

struct Signature {
  /// Has the inputs and nothing else.
  graph::Graph ports;
  /// That sizes to which the file gives one name are equal: likely, but not to be trusted.
  std::vector<sym::Expr> hints;
  /// Each dynamic size, under the file's name for it, or with none, its symbol's.
  std::vector<std::pair<std::string, sym::Expr>> sizes;
};

/// A small input whose values reach a size, such as the shape of a Reshape, binds a symbol for
/// each.
Signature signature_of(const GraphProto& graph, const std::map<std::string, sym::Expr>& ranges);

}  // namespace braze::onnx
