// What the quantised operators share. They say what they mean in floats or in i32, and
// graph::form_quantized_contractions finds the 8-bit matmuls and convolutions in that.
#pragma once

#include "onnx/operators/common.h"

namespace braze::onnx {

/// Rounds, shifts and saturates, to the zero point's type.
Value quantized(Value scaled, Value zero);

/// (codes - zero) * scale, of the scale's type. The parameters must broadcast to the codes.
Value dequantized(Value codes, Value scale, std::optional<Value> zero);

/// The values as u8, their scale and their zero point.
Values quantized_by_range(Value x);
/// What those stand for.
Value rounded_by_range(Value x);

/// A parameter for each block along an axis of x, as one for each element.
Value spread_blocks(const Call& call, Value parameter, const Shape& shape, int axis,
                    std::int64_t block);

/// DequantizeLinear as a graph::Dequantize, if it is of a constant matrix that this can hold.
std::optional<Value> as_packed_matrix(const Call& call, DType type);

/// DequantizePacked, of the formats of GGUF files.
Value dequantize_packed(const Call& call);

/// QLinearConv of an x whose channels come second.
Value qlinear_conv(const Call& call, Value x);

inline std::optional<Value> optional_input(const Call& call, std::size_t index) {
  return call.has_input(index) ? std::optional(call[index]) : std::nullopt;
}

inline Value plus_bias(const Call& call, Value y, std::size_t bias) {
  return call.has_input(bias) ? y + call.builder().broadcast(call[bias], y.shape()) : y;
}

}  // namespace braze::onnx
