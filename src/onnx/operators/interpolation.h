// For the operators that read between the elements of a tensor.
#pragma once

#include "graph/ops/interpolation.h"
#include "onnx/operators/common.h"

namespace braze::onnx {

/// x in a float type of 32 bits or more that holds its values.
inline Value as_interpolated(Value x) {
  return is_float(x.type()) ? widen(x) : convert(x, size_of(x.type()) < 4 ? f32 : f64);
}

}  // namespace braze::onnx
