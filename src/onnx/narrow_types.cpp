#include "onnx/narrow_types.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "onnx/operators/common.h"

namespace braze::onnx {
namespace {

/// Of TensorProto.DataType.
enum Code : std::uint8_t { e4m3fnuz = 18, e5m2fnuz = 20, e2m1 = 23, e8m0 = 24 };

constexpr int f32_fraction_bits = 23;

/// A float with a sign and no infinity.
struct SmallFloat {
  explicit SmallFloat(std::int64_t type)
      : fraction_bits(type == e4m3fnuz   ? 3
                      : type == e5m2fnuz ? 2
                                         : 1),
        bias(type == e4m3fnuz   ? 8
             : type == e5m2fnuz ? 16
                                : 1),
        sign(1 << (narrow_bits(type) - 1)),
        has_nan(type != e2m1) {}

  double value_of(int code) const {
    const int size = code & (sign - 1);
    const int exponent = std::max(size >> fraction_bits, 1);
    const double value =
        std::ldexp(size - ((exponent - 1) << fraction_bits), exponent - bias - fraction_bits);
    return code == sign && has_nan ? NAN : code == size ? value : -value;
  }

  int fraction_bits;
  int bias;
  int sign;
  /// Then that takes the place of -0.
  bool has_nan;
};

/// The power of two at or below a magnitude that is not subnormal.
Value leading_power(Value size) {
  graph::Builder& builder = size.builder();
  return builder.bitcast(apply(ScalarOp::bit_and, {builder.bitcast(size, i32), 0x7f800000}), f32);
}

Value to_small_float(Value x, const SmallFloat& format, bool saturates) {
  const double greatest = format.value_of(format.sign - 1);
  const Value size = minimum(apply(ScalarOp::abs, {x}), 2 * greatest);

  // Beside the anchor, an f32 has the spacing that the small float has at this size.
  const Value anchor = leading_power(maximum(size, std::ldexp(1.0, 1 - format.bias))) *
                       std::ldexp(1.0, f32_fraction_bits - format.fraction_bits);
  Value rounded = size + anchor - anchor;
  rounded = saturates || !format.has_nan ? minimum(rounded, greatest)
                                         : where(is_less(greatest, rounded), NAN, rounded);
  const Value with_sign = where(is_less(x, 0), -rounded, rounded);
  return format.has_nan ? with_sign + 0.0 : where(is_nan(x), -0.0, with_sign);
}

Value to_power_of_two(Value x, const Rounding& rounding) {
  // The least power is subnormal, and twice that is not.
  const Value size = maximum(apply(ScalarOp::abs, {x}), 0x1p-127);
  const Value below = maximum(leading_power(size), 0x1p-127);
  const Value goes_up =
      rounding.mode == "up" ? is_less(below, size) : is_at_most(below * 1.5, size);
  const Value power = rounding.mode == "down" ? below : where(goes_up, below * 2, below);
  const Value is_finite = is_at_most(rounding.saturates ? size : power, FLT_MAX);
  return where(is_finite, minimum(power, 0x1p127), NAN);
}

Value to_fp8(Value x, DType type, bool saturates) {
  graph::Builder& builder = x.builder();
  // Halfway from the greatest f8e4m3 to the next power's first, and the greatest f8e5m2.
  constexpr double e4m3_limit = 464;
  constexpr double e5m2_greatest = 57344;
  if (type == f8e4m3 && !saturates) {
    x = where(is_less(e4m3_limit, apply(ScalarOp::abs, {x})), NAN, x);
  } else if (type == f8e5m2 && saturates) {
    x = clip(x, -e5m2_greatest, e5m2_greatest);
  }
  return builder.cast(x, type);
}

/// The lowest bits of a byte, as a number of that type.
Value from_low_bits(Value bytes, std::int64_t type) {
  const int spare = 8 - narrow_bits(type);
  const Value high = convert(apply(ScalarOp::shift_left, {bytes, spare}), element_type(type));
  return apply(ScalarOp::shift_right, {high, spare});
}

void add_narrow_types(const GraphProto& graph, NarrowTypes& types) {
  const auto note = [&](const std::string& name, std::int64_t type) {
    if (narrow_bits(type) != 0 && !name.empty()) {
      types[name] = type;
    }
  };
  for (const TensorProto& tensor : graph.initializers) {
    note(tensor.name, tensor.type);
  }
  for (const ValueInfo& input : graph.inputs) {
    note(input.name, input.type);
  }

  for (const NodeProto& node : graph.nodes) {
    // Any other operator that takes such a type only moves its elements.
    const std::size_t like = node.op == "CastLike"                 ? 1
                             : node.op.ends_with("QuantizeLinear") ? 2
                                                                   : 0;
    const bool is_own = node.op == "Cast" || node.op.ends_with("DequantizeLinear") ||
                        node.op.ends_with("GatherBlockQuantized") || !passes_values(node.op, 0);
    const auto input =
        like < node.inputs.size() && !is_own ? types.find(node.inputs[like]) : types.end();
    std::int64_t type = input != types.end() ? input->second : 0;
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.graph) {
        add_narrow_types(*attribute.graph, types);
      } else if (attribute.tensor) {
        type = attribute.tensor->type;
      } else if ((name == "to" || name == "output_dtype") && attribute.integers.size() == 1 &&
                 attribute.integers[0] != 0) {
        type = attribute.integers[0];
      }
    }
    for (const std::string& output : node.outputs) {
      note(output, type);
    }
  }
}

}  // namespace

NarrowTypes find_narrow_types(const GraphProto& graph) {
  NarrowTypes types;
  add_narrow_types(graph, types);
  return types;
}

std::vector<float> levels_of(std::int64_t type) {
  std::vector<float> levels;
  for (int code = 0; code < 1 << narrow_bits(type); ++code) {
    const double power = code == UINT8_MAX ? NAN : std::ldexp(1.0, code - 127);
    levels.push_back(static_cast<float>(type == e8m0 ? power : SmallFloat(type).value_of(code)));
  }
  return levels;
}

Value unpacked(Value bytes, int bits) {
  if (bits == 8) {
    return bytes;
  }
  const Value shifts = bytes.builder().iota(u8, {8 / bits}, 0) * bits;
  const Value shifted = apply(ScalarOp::shift_right, {with_trailing(bytes, 1), shifts});
  return flatten(apply(ScalarOp::bit_and, {shifted, (1 << bits) - 1}), bytes.rank() - 1,
                 bytes.rank() + 1);
}

Value decoded(graph::Builder& builder, const TensorProto& tensor) {
  const Shape shape(tensor.shape.begin(), tensor.shape.end());
  const Value bytes = builder.constant(u8, {std::ssize(tensor.data.bytes)}, tensor.data);
  const Value codes = builder.reshape(
      narrow(unpacked(bytes, narrow_bits(tensor.type)), 0, 0, sym::product(shape)), shape);
  if (is_integer(element_type(tensor.type))) {
    return from_low_bits(codes, tensor.type);
  }

  const std::vector<float> levels = levels_of(tensor.type);
  std::string table(reinterpret_cast<const char*>(levels.data()), levels.size() * sizeof(float));
  return builder.gather(
      builder.constant(f32, {std::ssize(levels)}, SharedBytes::own(std::move(table))), codes, 0);
}

Value cast_to(Value x, std::int64_t type, const Rounding& rounding) {
  graph::Builder& builder = x.builder();
  const DType held = element_type(type);
  if (narrow_bits(type) == 0) {
    return x.type() == held ? x
           : is_fp8(held)
               ? to_fp8(x.type() == f64 ? x : builder.cast(x, f32), held, rounding.saturates)
               : builder.cast(x, held);
  }
  if (is_integer(held)) {
    // What becomes of a float that is out of range is left open. ONNX's own evaluator gives 0.
    const Value whole = builder.cast(x, i32);
    const Value wrapped = from_low_bits(builder.cast(whole, u8), type);
    return is_float(x.type()) ? where(is_equal(convert(wrapped, i32), whole), wrapped, 0) : wrapped;
  }
  x = builder.cast(x, f32);
  return type == e8m0 ? to_power_of_two(x, rounding)
                      : to_small_float(x, SmallFloat(type), rounding.saturates);
}

}  // namespace braze::onnx
