// The inputs and outputs of programs, and what else a model's file says of itself.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "braze/dtype.h"

namespace braze {

/// An input or output of a program.
struct Port {
  std::string name;
  DType dtype;
  /// Each size as a number, or as an expression over the inputs' sizes.
  std::vector<std::string> shape;
};

/// From an ONNX file. Any other model has only the ports of its program.
struct Metadata {
  std::string producer;
  std::string domain;
  std::int64_t version = 0;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  std::map<std::string, std::string> properties;

  /// As the file declares them, which may be wrong: each size is a number, the file's name for it,
  /// or "?". An output's shape is empty if its rank is not given.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// The inputs that have an initializer, and so need not be given.
  std::vector<Port> overridable;
};

/// Other ports for a program.
struct Selection {
  /// In this order; with none, those that it has. What only the others need is not computed.
  std::vector<std::string> outputs = {};
  /// Those of Metadata::overridable that are to be inputs.
  std::vector<std::string> overrides = {};

  auto operator<=>(const Selection&) const = default;
};

}  // namespace braze
