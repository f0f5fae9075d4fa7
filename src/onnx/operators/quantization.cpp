// Linear quantisation, and the matmuls and convolutions of integers.

#include "onnx/operators/quantization.h"

#include "onnx/narrow_types.h"
#include "onnx/operators/window.h"

namespace braze::onnx {
namespace {

/// A scale or zero point, for all of x, for each slice along an axis, or for each block along it.
Value spread(const Call& call, Value parameter, Value x) {
  const bool has_blocks = call.integer("block_size", 0) != 0;
  if (graph::constant_count(parameter.shape()) == 1 && (!has_blocks || parameter.rank() < 2)) {
    return as_scalar(parameter);
  }
  const int axis = call.axis(1, x.rank());
  if (has_blocks) {
    return spread_blocks(call, parameter, x.shape(), axis, call.count("block_size"));
  }
  const Expr count = sym::product(parameter.shape());
  call.require(
      sym::any_of({sym::equal(count, x.size(axis)), sym::equal(count, 1)}),
      format("the scales or zero points {{}} are not one for each slice of {{}} along axis {}",
             axis),
      {parameter.shape(), x.shape()});
  return along(parameter, axis, x.rank());
}

std::int64_t type_or(const Call& call, std::string_view name, DType otherwise) {
  return call.integer(name, 0) != 0 ? call.integer(name) : element_code(otherwise);
}

Value quantize_linear(const Call& call) {
  graph::Builder& builder = call.builder();
  const Value x = call[0];
  const std::int64_t type =
      call.has_input(2) ? call.input_type(2) : type_or(call, "output_dtype", u8);
  const Value zero =
      call.has_input(2) ? spread(call, call[2], x) : filled(builder, 0, element_type(type));
  const DType precision =
      element_type(type_or(call, "precision", is_float(call[1].type()) ? call[1].type() : f64));
  const Value ratio = builder.cast(
      builder.cast(x, precision) / builder.cast(spread(call, call[1], x), precision), precision);

  if (is_float(zero.type())) {
    const Value shifted = widen(ratio) + convert(zero, compute_type(precision));
    return cast_to(shifted, type, {call.flag("saturate", true)});
  }
  const Value codes = quantized(ratio, zero);
  const int count = 1 << narrow_bits(type);
  const int least = zero.type() == i8 ? -count / 2 : 0;
  return narrow_bits(type) != 0 ? clip(codes, least, least + count - 1) : codes;
}

Value dequantize_linear(const Call& call) {
  const Value x = call[0];
  const DType type = element_type(type_or(call, "output_dtype", call[1].type()));
  const Value scale = spread(call, call[1], x);
  const auto zero = call.has_input(2) ? std::optional(spread(call, call[2], x)) : std::nullopt;
  const std::optional<Value> packed = as_packed_matrix(call, type);
  return packed ? *packed : convert(dequantized(x, widen(scale), zero), type);
}

/// A parameter of a matmul's left operand: one, or one for each row.
Value per_row(Value parameter) {
  if (graph::constant_count(parameter.shape()) == 1) {
    return as_scalar(parameter);
  }
  return parameter.rank() == 1 ? with_trailing(parameter, 1) : parameter;
}

/// x as i32, less the input `zero` if that is present. A vector of those lies along the axis that
/// has `trailing` axes behind it.
Value centred(const Call& call, Value x, std::size_t zero, int trailing = 0) {
  x = convert(x, i32);
  if (!call.has_input(zero)) {
    return x;
  }
  Value offset = convert(call[zero], i32);
  if (offset.shape() == Shape{1}) {
    offset = as_scalar(offset);
  } else if (offset.rank() == 1) {
    offset = with_trailing(offset, std::min(trailing, std::max(x.rank() - 1, 0)));
  }
  return x - call.builder().broadcast(offset, x.shape());
}

Value as_f32(Value x) {
  return convert(x, f32);
}

Value scaled(Value sums, Value scale) {
  return as_f32(sums) * sums.builder().broadcast(scale, sums.shape());
}

Value matmul_integer(const Call& call) {
  return matmul(centred(call, call[0], 2, 1), centred(call, call[1], 3));
}

Value qlinear_matmul(const Call& call) {
  const Value scale = as_f32(per_row(call[1])) * as_f32(call[4]) / as_f32(per_row(call[6]));
  const Value zero = per_row(call[7]);
  if (is_fp8(call[0].type())) {
    const auto floats = [&](std::size_t x, Value own_zero) {
      return as_f32(call[x]) - as_f32(own_zero);
    };
    const Value sums = matmul(floats(0, per_row(call[2])), floats(3, call[5]));
    return cast_to(sums * scale + as_f32(zero), call.input_type(7));
  }
  return quantized(as_f32(matmul(centred(call, call[0], 2, 1), centred(call, call[3], 5))) * scale,
                   zero);
}

Value conv_integer(const Call& call) {
  return convolve(call, centred(call, call[0], 2), centred(call, call[1], 3, max_rank));
}

Value matmul_integer_to_float(const Call& call) {
  const Value sums = matmul(centred(call, call[0], 4), centred(call, call[1], 5));
  return plus_bias(call, convert(scaled(sums, as_f32(call[2]) * as_f32(call[3])), call[2].type()),
                   6);
}

Value dynamic_quantize_matmul(const Call& call) {
  const Values a = quantized_by_range(call[0]);
  const Value sums = matmul(convert(a[0], i32) - convert(a[2], i32), centred(call, call[1], 3));
  return plus_bias(call, scaled(sums, a[1] * call[2]), 4);
}

Value qgemm(const Call& call) {
  const auto oriented = [&](std::size_t index, std::string_view flag) {
    return call.flag(flag) ? transpose(call.input(index, 2), {1, 0}) : call.input(index, 2);
  };
  const Value a = centred(call, oriented(0, "transA"), 2);
  const Value sums = plus_bias(call, matmul(a, centred(call, oriented(3, "transB"), 5)), 6);
  const Value scale = as_scalar(call[1]) * call[4] * call.real("alpha", 1);
  return call.has_input(7) ? quantized(scaled(sums, scale / as_scalar(call[7])), as_scalar(call[8]))
                           : scaled(sums, scale);
}

Value mul_integer(const Call& call) {
  return centred(call, call[0], 1) * centred(call, call[2], 3);
}

}  // namespace

Value quantized(Value scaled, Value zero) {
  const Value rounded = apply(ScalarOp::round, {widen(scaled)});
  return convert(rounded + convert(zero, rounded.type()), zero.type());
}

Value dequantized(Value codes, Value scale, std::optional<Value> zero) {
  const DType type = compute_type(scale.type());
  const auto for_each_code = [&](Value x) {
    return x.builder().broadcast(convert(x, type), codes.shape());
  };
  const Value shifted = zero ? convert(codes, type) - for_each_code(*zero) : convert(codes, type);
  return convert(shifted * for_each_code(scale), scale.type());
}

Values quantized_by_range(Value x) {
  // Each row's extremes can be found by the kernel that makes it, such as a norm's.
  const auto extreme = [&](ScalarOp op) {
    const Value of_rows = x.rank() > 1 ? reduce(op, x, {-1}, false) : x;
    return apply(op, {reduce(op, of_rows, axis_range(0, of_rows.rank()), false), 0});
  };
  const Value low = extreme(ScalarOp::min);
  const Value high = extreme(ScalarOp::max);
  const Value scale = where(is_equal(low, high), 1, (high - low) / UINT8_MAX);
  const Value zero = quantized(-low / scale, filled(x.builder(), 0, u8));
  return {quantized(x / scale, zero), scale, zero};
}

Value rounded_by_range(Value x) {
  const Values parts = quantized_by_range(x);
  return dequantized(parts[0], parts[1], parts[2]);
}

Value spread_blocks(const Call& call, Value parameter, const Shape& shape, int axis,
                    std::int64_t block) {
  Shape wanted = shape;
  wanted[axis] = sym::ceil_div(shape[axis], block);
  Expr agrees = parameter.shape().size() == shape.size() ? 1 : 0;
  for (std::size_t i = 0; i < shape.size() && agrees != 0; ++i) {
    agrees = sym::both(agrees, sym::equal(parameter.shape()[i], wanted[i]));
  }
  call.require(agrees, "the scales or zero points are {}, and the blocks of {} need {}",
               {parameter.shape(), shape, wanted});

  Shape repeated = wanted;
  repeated.insert(repeated.begin() + axis + 1, 1);
  parameter = call.builder().reshape(parameter, repeated);
  repeated[axis + 1] = block;
  return narrow(flatten(call.builder().broadcast(parameter, repeated), axis, axis + 2), axis, 0,
                shape[axis]);
}

Value qlinear_conv(const Call& call, Value x) {
  Value sums = convolve(call, centred(call, x, 2), centred(call, call[3], 5, max_rank));
  if (call.has_input(8)) {
    sums = sums + call.builder().broadcast(along(call[8], 1, sums.rank()), sums.shape());
  }
  const Value scale = as_scalar(call[1]) * along(call[4], 1, sums.rank()) / as_scalar(call[6]);
  return quantized(scaled(sums, scale), as_scalar(call[7]));
}

Operators quantization_operators() {
  return {
      {"ConvInteger", conv_integer},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", [](const Call& call) { return quantized_by_range(call[0]); }},
      {"MatMulInteger", matmul_integer},
      {"QLinearConv", [](const Call& call) { return qlinear_conv(call, call[0]); }},
      {"QLinearMatMul", qlinear_matmul},
      {"QuantizeLinear", quantize_linear},
      {"com.microsoft.DequantizeLinear", dequantize_linear},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
      {"com.microsoft.MatMulInteger16", matmul_integer},
      {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
      {"com.microsoft.MulInteger", mul_integer},
      {"com.microsoft.QGemm", qgemm},
      {"com.microsoft.QuantizeLinear", quantize_linear},
  };
}

}  // namespace braze::onnx
