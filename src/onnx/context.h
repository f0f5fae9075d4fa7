#pragma once

#include <string>

#include "base/error_context.h"
#include "onnx/proto.h"

namespace braze::onnx {

/// What errors and profiles call it.
inline std::string title_of(const NodeProto& node) {
  return "node '" + name_of(node) + "' (" + node.op + ")";
}

inline std::string context_of(const NodeProto& node) {
  return title_of(node) + ": ";
}

}  // namespace braze::onnx
