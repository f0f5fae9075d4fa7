// The operators of onnxruntime's QOperator form. Each is a float operator between a dequantisation
// and a quantisation.

#include "onnx/operators/quantization.h"

namespace braze::onnx {
namespace {

/// From the inputs at these positions. The scale and the zero point are one, or one for each
/// column.
Value floats_of(const Call& call, std::size_t codes, std::size_t scale, std::size_t zero) {
  const auto parameter = [](Value x) {
    return graph::constant_count(x.shape()) == 1 ? as_scalar(x) : x;
  };
  return dequantized(call[codes], parameter(call[scale]),
                     call.has_input(zero) ? std::optional(parameter(call[zero])) : std::nullopt);
}

/// The input's scale and zero point follow it.
Value floats_of(const Call& call, std::size_t codes) {
  return floats_of(call, codes, codes + 1, codes + 2);
}

/// The zero point follows the scale. Without one, the codes have the first input's type.
Value codes_of(const Call& call, Value y, std::size_t scale) {
  const Value zero = call.has_input(scale + 1) ? as_scalar(call[scale + 1])
                                               : filled(call.builder(), 0, call[0].type());
  return quantized(y / as_scalar(call[scale]), zero);
}

template <ScalarOp op>
Value binary(const Call& call) {
  return codes_of(call, apply(op, {floats_of(call, 0), floats_of(call, 3)}), 6);
}

Value unary(const Call& call, std::string_view op) {
  return codes_of(call, call.as_operator(op, {floats_of(call, 0)})[0], 3);
}

/// `work` takes and gives a tensor whose channels come second.
template <typename Work>
Value in_layout(bool has_channels_last, Value x, Work work) {
  return has_channels_last ? move_axis(work(move_axis(x, -1, 1)), 1, -1) : work(x);
}

Value pool(const Call& call, std::string_view op) {
  const auto work = [&](Value x) { return call.as_operator(op, {x})[0]; };
  return codes_of(call, in_layout(call.flag("channels_last"), floats_of(call, 0), work), 3);
}

Value nhwc_max_pool(const Call& call) {
  return in_layout(true, call[0], [&](Value x) { return call.as_operator("MaxPool", {x})[0]; });
}

Value conv(const Call& call) {
  return in_layout(call.flag("channels_last"), call[0],
                   [&](Value x) { return qlinear_conv(call, x); });
}

Value concat(const Call& call) {
  Values parts;
  for (std::size_t index = 2; index < call.input_count(); index += 3) {
    parts.push_back(quantized(floats_of(call, index) / as_scalar(call[0]), as_scalar(call[1])));
  }
  return call.builder().concat(parts, call.axis(call.integer("axis"), call[2].rank()));
}

Value softmax(const Call& call) {
  const int axis = call.axis(-1, call[0].rank());
  const int end = call.integer("opset") < 13 ? call[0].rank() : axis + 1;
  return codes_of(call, graph::softmax(floats_of(call, 0), axis_range(axis, end)), 3);
}

Value reduce_mean(const Call& call) {
  const std::vector<int> axes = call.axes_from("axes", call.input_count(), call[0].rank())
                                    .value_or(axis_range(0, call[0].rank()));
  return codes_of(call, mean(floats_of(call, 0), axes, call.flag("keepdims", true)), 3);
}

Value choose(const Call& call) {
  return codes_of(call, where(call[0], floats_of(call, 1), floats_of(call, 4)), 7);
}

Values attention(const Call& call) {
  return call.as_operator("com.microsoft.Attention",
                          {floats_of(call, 0, 3, 6), floats_of(call, 1, 4, 7), call[2],
                           optional_input(call, 5), optional_input(call, 8)});
}

Values embed_layer_normalization(const Call& call) {
  // Three tables, gamma and beta, whose scales follow the mask, and then their zero points.
  std::vector<std::optional<Value>> inputs = {call[0], optional_input(call, 1)};
  for (std::size_t index = 2; index < 7; ++index) {
    inputs.push_back(call.has_input(index)
                         ? std::optional(floats_of(call, index, index + 6, index + 11))
                         : std::nullopt);
  }
  inputs.push_back(optional_input(call, 7));
  return call.as_operator("com.microsoft.EmbedLayerNormalization", inputs);
}

}  // namespace

Operators qlinear_operators() {
  return {
      {"com.microsoft.NhwcMaxPool", nhwc_max_pool},
      {"com.microsoft.QAttention", attention},
      {"com.microsoft.QEmbedLayerNormalization", embed_layer_normalization},
      {"com.microsoft.QLinearAdd", binary<ScalarOp::add>},
      {"com.microsoft.QLinearAveragePool",
       [](const Call& call) { return pool(call, "AveragePool"); }},
      {"com.microsoft.QLinearConcat", concat},
      {"com.microsoft.QLinearConv", conv},
      {"com.microsoft.QLinearGlobalAveragePool",
       [](const Call& call) { return pool(call, "GlobalAveragePool"); }},
      {"com.microsoft.QLinearLeakyRelu", [](const Call& call) { return unary(call, "LeakyRelu"); }},
      {"com.microsoft.QLinearMul", binary<ScalarOp::mul>},
      {"com.microsoft.QLinearReduceMean", reduce_mean},
      {"com.microsoft.QLinearSigmoid", [](const Call& call) { return unary(call, "Sigmoid"); }},
      {"com.microsoft.QLinearSoftmax", softmax},
      {"com.microsoft.QLinearWhere", choose},
  };
}

}  // namespace braze::onnx
