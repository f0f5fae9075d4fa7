// What onnxruntime's optimisers make of convolutions, matmuls and the norms of diffusion models.
#include <algorithm>

#include "onnx/operators/activation.h"
#include "onnx/operators/window.h"

namespace braze::onnx {
namespace {

/// The operator of that name has the same first inputs and attributes.
Value like(std::string_view op, const Call& call) {
  return find_operator(op)->import(call)[0];
}

Value finish_convolution(const Call& call, Value y) {
  y = call.has_input(3) ? y + call[3] : y;
  if (!call.has("activation")) {
    return y;
  }
  Activation activation(call.text("activation"));
  const std::vector<double>& given = call.reals("activation_params");
  std::copy_n(given.begin(), std::min(given.size(), activation.parameters.size()),
              activation.parameters.begin());
  return convert(activation(widen(y)), y.type());
}

Value fused_conv(const Call& call) {
  return finish_convolution(call, like("Conv", call));
}

/// The input, the weights and the result all have their channels last.
Value nhwc_conv(const Call& call) {
  const Value y =
      move_axis(convolve(call, move_axis(call[0], -1, 1), move_axis(call[1], -1, 1)), 1, -1);
  return finish_convolution(call, call.has_input(2) ? y + call[2] : y);
}

Value fused_gemm(const Call& call) {
  Activation activation(call.text("activation"));
  const std::string_view names[] = {
      "activation_alpha", activation.name == "Selu" ? "activation_gamma" : "activation_beta"};
  for (std::size_t i = 0; i < activation.parameters.size(); ++i) {
    activation.parameters[i] = call.real(names[i], activation.parameters[i]);
  }
  return convert(activation(widen(like("Gemm", call))), call[0].type());
}

Value gemm_fast_gelu(const Call& call) {
  const Value y = widen(matmul(call[0], call[1]));
  return convert(gelu_tanh(call.has_input(2) ? y + widen(call[2]) : y), call[0].type());
}

Value bias_add(const Call& call) {
  return convert(widen(call[0]) + widen(call[1]) + widen(call[2]), call[0].type());
}

Value bias_split_gelu(const Call& call) {
  const Value x = widen(call[0]) + widen(call[1]);
  const Value halves = unflatten(x, -1, {2, x.size(-1) / 2});
  return convert(pick(halves, -2, 0) * gelu(pick(halves, -2, 1)), call[0].type());
}

/// x has its channels last.
Value group_normalized(const Call& call, Value x) {
  const Expr groups = call.count("groups");
  const Shape split = {x.size(0), groups, x.size(3) / groups};
  // First over the pixels, with vectors along the channels, and then over each group's channels.
  const auto group_means = [&](Value terms) {
    graph::Builder& builder = call.builder();
    const Value by_channel = mean(terms, {1, 2}, true);
    const Value by_group = mean(builder.reshape(by_channel, split), {2}, true);
    return builder.reshape(builder.broadcast(by_group, split), by_channel.shape());
  };
  const Value centred = x - group_means(x);
  const Value variance = group_means(centred * centred);
  const Value normal = centred * apply(ScalarOp::rsqrt, {variance + call.real("epsilon", 1e-5F)});
  const Value y = scaled_and_shifted(call, normal, 1, 2);
  return convert(call.flag("activation") ? silu(y) : y, call[0].type());
}

Value group_norm(const Call& call) {
  const Value x = widen(call.input(0, 4));
  return call.flag("channels_last", true)
             ? group_normalized(call, x)
             : move_axis(group_normalized(call, move_axis(x, 1, -1)), -1, 1);
}

Values skip_group_norm(const Call& call) {
  if (!call.flag("channels_last", true)) {
    fail(ErrorKind::unsupported, "its channels must be last");
  }
  const Value skip = widen(call[3]);
  Value x = widen(call.input(0, 4)) + (skip.rank() == 2 ? expand_dims(skip, {1, 2}) : skip);
  x = call.has_input(4) ? x + widen(call[4]) : x;
  return {group_normalized(call, x), convert(x, call[0].type())};
}

}  // namespace

Operators fused_operators() {
  return {
      {"com.microsoft.BiasAdd", bias_add},
      {"com.microsoft.BiasSplitGelu", bias_split_gelu},
      {"com.microsoft.FusedConv", fused_conv},
      {"com.microsoft.FusedGemm", fused_gemm},
      {"com.microsoft.GemmFastGelu", gemm_fast_gelu},
      {"com.microsoft.GridSample", [](const Call& call) { return like("GridSample", call); }},
      {"com.microsoft.GroupNorm", group_norm},
      {"com.microsoft.NhwcConv", nhwc_conv},
      {"com.microsoft.NhwcFusedConv", nhwc_conv},
      {"com.microsoft.SkipGroupNorm", skip_group_norm},
      {"com.microsoft.TransposeMatMul",
       [](const Call& call) { return like("com.microsoft.FusedMatMul", call); }},
      {"com.microsoft.Trilu", [](const Call& call) { return like("Trilu", call); }},
  };
}

}  // namespace braze::onnx
