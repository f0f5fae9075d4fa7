// Operators that work element by element.

#include <array>
#include <cfloat>
#include <cmath>

#include "onnx/narrow_types.h"
#include "onnx/operators/common.h"

namespace braze::onnx {
namespace {

using enum ScalarOp;

template <ScalarOp op>
Value unary(const Call& call) {
  return apply(op, {call[0]});
}

/// The second input. Before opset 7, an attribute may say at which axis of the first it begins.
Value second(const Call& call) {
  if (!call.has("axis") || !call.flag("broadcast") || call[1].rank() == 0) {
    return call[1];
  }
  const int trailing = call[0].rank() - call.axis(0, call[0].rank()) - call[1].rank();
  if (trailing < 0) {
    fail_argument("the shape {} does not fit into {} from axis {}",
                  graph::shape_text(call[1].shape()), graph::shape_text(call[0].shape()),
                  call.integer("axis"));
  }
  return with_trailing(call[1], trailing);
}

template <ScalarOp op>
Value binary(const Call& call) {
  return apply(op, {call[0], second(call)});
}

template <ScalarOp op>
Value swapped(const Call& call) {
  return apply(op, {second(call), call[0]});
}

template <ScalarOp op>
Value variadic(const Call& call) {
  Value total = call[0];
  for (const Value next : call.inputs(1)) {
    total = apply(op, {total, next});
  }
  return total;
}

/// Lets a string literal be a template's argument.
template <std::size_t size>
struct Name {
  constexpr Name(const char (&literal)[size]) : text(std::to_array(literal)) {}

  std::array<char, size> text;
};

/// The registry's function of that name, on the only input.
template <Name name>
Value named(const Call& call) {
  return call_op(name.text.data(), {call[0]});
}

template <Value (*function)(Value, const Call&)>
Value of_first(const Call& call) {
  return function(call[0], call);
}

template <Value (*function)(Value, const Call&)>
Value gated(const Call& call) {
  return convert(function(widen(call[0]), call) * widen(call[1]), call[0].type());
}

Value divide(const Call& call) {
  return is_float(call[0].type()) ? binary<div>(call) : binary<trunc_div>(call);
}

Value modulo(const Call& call) {
  return call.flag("fmod") ? binary<trunc_mod>(call) : remainder(call[0], call[1]);
}

Value power(const Call& call) {
  const Value base = call[0];
  const Value exponent = second(call);
  // Norms and GELU square and cube, with exponents of any type.
  const double constant = exponent.rank() <= base.rank() ? call.constant_input(1).value_or(0) : 0;
  if (is_float(base.type()) && (constant == 2 || constant == 3)) {
    const Value x = widen(base);
    return convert(constant == 2 ? x * x : x * x * x, base.type());
  }
  return graph::power(base, exponent);
}

Value bit_shift(const Call& call) {
  const bool left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return left ? binary<shift_left>(call) : binary<shift_right>(call);
}

Value is_inf(const Call& call) {
  const Value x = call[0];
  Value found = filled(call.builder(), 0, boolean, x.shape());
  if (call.flag("detect_positive", true)) {
    found = is_equal(x, HUGE_VAL);
  }
  return call.flag("detect_negative", true) ? found | is_equal(x, -HUGE_VAL) : found;
}

Value clip(const Call& call) {
  const auto limit = [&](Value x, ScalarOp op, std::string_view name, std::size_t index) {
    // In opsets 6 to 10 the attributes have defaults, which are finite.
    if (call.has(name) || (call.version() >= 6 && call.version() < 11)) {
      return apply(op, {x, call.real(name, op == max ? -FLT_MAX : FLT_MAX)});
    }
    return call.has_input(index) ? apply(op, {x, as_scalar(call[index])}) : x;
  };
  return limit(limit(call[0], max, "min", 1), min, "max", 2);
}

Value cast_as(const Call& call, std::int64_t type) {
  return cast_to(
      call[0], type,
      {call.flag("saturate", true), call.choice("round_mode", {"up", "down", "nearest"})});
}

Value bit_cast(const Call& call) {
  const std::int64_t to = call.integer("to");
  if (narrow_bits(to) != 0 || narrow_bits(call.input_type(0)) != 0) {
    fail(ErrorKind::unsupported, "the bits of a type that is held in a wider one cannot be read");
  }
  const DType type = element_type(to);
  return is_float(type) || is_float(call[0].type()) || size_of(type) != size_of(call[0].type())
             ? call.builder().bitcast(call[0], type)
             : convert(call[0], type);
}

Values dropout(const Call& call) {
  if (call.has_input(2) && call.input_real(2) != 0 &&
      (!call.has_input(1) || call.input_real(1) != 0)) {
    fail(ErrorKind::unsupported, "training mode is not supported");
  }
  const DType mask_type = call.version() < 10 ? call[0].type() : boolean;
  return {call[0], filled(call.builder(), 1, mask_type, call[0].shape())};
}

Value elu(const Call& call) {
  return call_op("elu", {call[0], call.real("alpha", 1)});
}

Value celu(const Call& call) {
  return call_op("celu", {call[0], call.real("alpha", 1)});
}

Value selu(const Call& call) {
  const bool is_old = call.version() < 6;
  return call_op("elu", {call[0], call.real("alpha", is_old ? 1.6732F : 1.67326319F),
                         call.real("gamma", is_old ? 1.0507F : 1.05070102F)});
}

Value leaky_relu(const Call& call) {
  return call_op("leaky_relu", {call[0], call.real("alpha", 0.01F)});
}

/// Before opset 7, a vector has a slope for each channel.
Value parametric_relu(const Call& call) {
  const Value x = call[0];
  const bool by_channel = call.version() < 7 && call[1].rank() == 1 && x.rank() > 1;
  return call_op("leaky_relu", {x, by_channel ? along(call[1], 1, x.rank()) : call[1]});
}

/// ONNX's is any line between 0 and 1.
Value hard_sigmoid(const Call& call) {
  const Value line = widen(call[0]) * call.real("alpha", 0.2F) + call.real("beta", 0.5);
  return convert(graph::clip(line, 0, 1), call[0].type());
}

Value swish(Value x, const Call& call) {
  return call_op("swish", {x, call.real("alpha", 1)});
}

Value thresholded_relu(const Call& call) {
  return where(is_less(call.real("alpha", 1), call[0]), call[0], 0);
}

Value shrink(const Call& call) {
  const Value x = is_float(call[0].type()) ? widen(call[0]) : convert(call[0], f64);
  const double bias = call.real("bias", 0);
  const double edge = call.real("lambd", 0.5);
  return convert(where(is_less(x, -edge), x + bias, where(is_less(edge, x), x - bias, 0)),
                 call[0].type());
}

Value gelu(Value x, const Call& call) {
  const bool exact = call.choice("approximate", {"none", "tanh"}) == "none";
  return exact ? graph::gelu(x) : gelu_tanh(x);
}

}  // namespace

Operators elementwise_operators() {
  return {
      {"Abs", unary<abs>},
      {"Acos", named<"acos">},
      {"Acosh", named<"acosh">},
      {"Add", binary<add>},
      {"And", binary<bit_and>},
      {"Asin", named<"asin">},
      {"Asinh", named<"asinh">},
      {"Atan", named<"atan">},
      {"Atanh", named<"atanh">},
      {"BitCast", bit_cast},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary<bit_and>},
      {"BitwiseNot", unary<bit_not>},
      {"BitwiseOr", binary<bit_or>},
      {"BitwiseXor", binary<bit_xor>},
      {"Cast", [](const Call& call) { return cast_as(call, call.integer("to")); }},
      {"CastLike", [](const Call& call) { return cast_as(call, call.input_type(1)); }},
      {"Ceil", unary<ceil>},
      {"Celu", celu},
      {"Clip", clip},
      {"Cos", unary<cos>},
      {"Cosh", named<"cosh">},
      {"Div", divide},
      {"Dropout", dropout, {1, 2}},
      {"Elu", elu},
      {"Equal", binary<equal>},
      {"Erf", unary<erf>},
      {"Exp", unary<exp>},
      {"Expm1", unary<expm1>},
      {"Floor", unary<floor>},
      {"GeGLU", gated<gelu>},
      {"Gelu", of_first<gelu>},
      {"Greater", swapped<less>},
      {"GreaterOrEqual", swapped<less_equal>},
      {"HardSigmoid", hard_sigmoid},
      {"HardSwish", named<"hard_swish">},
      {"Identity", [](const Call& call) { return call[0]; }},
      {"IsInf", is_inf},
      {"IsNaN", named<"isnan">},
      {"LeakyRelu", leaky_relu},
      {"Less", binary<less>},
      {"LessOrEqual", binary<less_equal>},
      {"Log", unary<log>},
      {"Log1p", unary<log1p>},
      {"Max", variadic<max>},
      {"Mean", [](const Call& call) { return variadic<add>(call) / std::ssize(call.inputs()); }},
      {"Min", variadic<min>},
      {"Mish", named<"mish">},
      {"Mod", modulo},
      {"Mul", binary<mul>},
      {"Neg", unary<neg>},
      {"Not", unary<bit_not>},
      {"Or", binary<bit_or>},
      {"PRelu", parametric_relu},
      {"Pow", power},
      {"Reciprocal", [](const Call& call) { return 1 / call[0]; }},
      {"Relu", named<"relu">},
      {"Round", unary<round>},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Sigmoid", unary<sigmoid>},
      {"Sign", named<"sign">},
      {"Sin", unary<sin>},
      {"Sinh", named<"sinh">},
      {"Softplus", named<"softplus">},
      {"Softsign", named<"softsign">},
      {"Sqrt", unary<sqrt>},
      {"Sub", binary<sub>},
      {"Sum", variadic<add>},
      {"SwiGLU", gated<swish>},
      {"Swish", of_first<swish>},
      {"Tan", named<"tan">},
      {"Tanh", unary<tanh>},
      {"ThresholdedRelu", thresholded_relu},
      {"Where", [](const Call& call) { return where(call[0], call[1], call[2]); }},
      {"Xor", binary<bit_xor>},
  };
}

}  // namespace braze::onnx
