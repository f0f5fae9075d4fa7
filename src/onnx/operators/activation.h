// The activations that recurrent and fused operators name in an attribute.
#pragma once

#include <string>
#include <vector>

#include "onnx/operators/common.h"

namespace braze::onnx {

struct Activation {
  /// With the default of each parameter that it has.
  explicit Activation(std::string given);

  Value operator()(Value x) const;

  std::string name;
  std::vector<double> parameters;
};

}  // namespace braze::onnx
