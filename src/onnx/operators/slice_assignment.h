// PyTorch's TorchScript exporter writes x[..., a:b] = y as a ScatterND with an index for each
// element. As a concatenation it needs no indices, and fuses with its neighbours.
#pragma once

#include "onnx/operators/common.h"

namespace braze::onnx {

/// What the ScatterND gives, if its indices are ranges that cover a good part of one axis and all
/// of the others.
std::optional<Value> assigned_slice(KnownValues& known, Value data, Value indices, Value updates);

}  // namespace braze::onnx
