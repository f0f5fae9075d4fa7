#pragma once

#include <string>

#include "braze/error.h"
#include "onnx/proto.h"

namespace braze::onnx {

inline std::string context_of(const NodeProto& node) {
  return "node '" + name_of(node) + "' (" + node.op + "): ";
}

/// Calls `action`, and puts `context` in front of the message of an Error from it.
template <typename Action>
auto with_context(const std::string& context, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    throw Error(error.kind(), context + error.what());
  }
}

}  // namespace braze::onnx
