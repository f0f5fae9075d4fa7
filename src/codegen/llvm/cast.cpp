#include "codegen/llvm/cast.h"

#include <cmath>

#include "base/float_format.h"

namespace braze::codegen::llvm {
namespace {

/// What turns the exponent of an f16 into that of an f32, in its place in the f32.
constexpr int f16_rebias = (127 - 15) << 23;
constexpr int f16_infinity = 0x7c00;
constexpr int f16_quiet_nan = 0x7e00;
constexpr int bf16_quiet_nan = 0x7fc0;

bool converts_f16(const Builder& builder) {
  return builder.has("f16c") || builder.has("neon");
}

std::string half_type_name(int lanes) {
  return lanes == 1 ? "half" : braze::format("<{} x half>", lanes);
}

Operand widen_f16_in_hardware(const Operand& value) {
  const Type type{f32, value.type.lanes};
  const std::string half = half_type_name(type.lanes);
  const Operand bits = value.builder->define(value.type, "bitcast {} to {}", value, half);
  return value.builder->define(type, "fpext {} {} to {}", half, bits.text, type_name(type));
}

Operand narrow_to_f16_in_hardware(const Operand& value) {
  const Type type{f16, value.type.lanes};
  const std::string half = half_type_name(type.lanes);

  // The fence keeps LLVM from merging this with a conversion before it, into one that it has to
  // leave to a run-time library.
  const Operand fenced = value.builder->intrinsic("arithmetic.fence", {value});
  const Operand rounded = value.builder->define(type, "fptrunc {} to {}", fenced, half);
  return value.builder->define(type, "bitcast {} {} to {}", half, rounded.text, type_name(type));
}

Operand widen_f16(const Operand& value) {
  const Operand bits = convert("zext", value, i32);
  const Operand size = bits & 0x7fff;

  const Operand normal = (size << 13) + f16_rebias;
  const Operand large = select(size < f16_infinity, normal, normal + f16_rebias);
  const Operand subnormal = reinterpret(convert("sitofp", size, f32) * 0x1p-24, i32);
  return reinterpret(select(size < 0x400, subnormal, large) | ((bits ^ size) << 16), f32);
}

/// Drops low bits, rounding to nearest and halves to even.
Operand round_off(const Operand& bits, int count) {
  return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count;
}

/// To a float with fewer bits of exponent than an f32 has.
Operand narrow_in_software(const Operand& value, DType type) {
  const FloatFormat narrow(type);
  const int dropped = 23 - narrow.fraction_bits;
  const Operand size = magnitude(value);
  const Operand moved = reinterpret(size, i32) - ((127 - narrow.bias) << 23);
  const Operand normal = at_most(round_off(moved, dropped), narrow.overflow);

  // Beside the anchor, an f32 has the spacing of the subnormals, so the addition rounds.
  const double least_normal = std::ldexp(1.0, 1 - narrow.bias);
  const Operand subnormal =
      reinterpret(size + std::ldexp(least_normal, dropped), i32) & (narrow.sign - 1);

  const Operand sign = (reinterpret(value, i32) >> (32 - narrow.bits)) & narrow.sign;
  const Operand bits = select(size < least_normal, subnormal, normal) | sign;
  return convert("trunc", select(is_nan(value), narrow.nan, bits), type);
}

Operand widen(const Operand& narrow) {
  if (narrow.type.element == bf16) {
    return reinterpret(convert("zext", narrow, u32) << 16, f32);
  }
  if (narrow.type.element == f16) {
    return converts_f16(*narrow.builder) ? widen_f16_in_hardware(narrow) : widen_f16(narrow);
  }

  const Operand bits = convert("zext", narrow, u16);
  if (narrow.type.element == f8e5m2) {
    return widen(reinterpret(bits << 8, f16));
  }
  // Moved into an f16, an f8e4m3 is 256 times too small.
  const Operand size = bits & 0x7f;
  const Operand moved = select(size < 0x7f, ((bits ^ size) << 8) | (size << 7), f16_quiet_nan);
  return widen(reinterpret(moved, f16)) * 256.0;
}

Operand narrow(const Operand& value, DType type) {
  if (type == bf16) {
    const Operand bits = round_off(reinterpret(value, u32), 16);
    return convert("trunc", select(is_nan(value), bf16_quiet_nan, bits), bf16);
  }
  return type == f16 && converts_f16(*value.builder) ? narrow_to_f16_in_hardware(value)
                                                     : narrow_in_software(value, type);
}

/// From f64 to f32, towards zero, with the last bit set if anything was lost. A second rounding, to
/// fewer bits, then gives what a single one would have.
Operand round_to_odd(const Operand& value) {
  const Operand nearest = convert("fptrunc", value, f32);
  const Operand back = convert("fpext", nearest, f64);

  const Operand overshot = convert("zext", magnitude(back) > magnitude(value), u32);
  const Operand inexact = convert("zext", not_equal(back, value), u32);
  return reinterpret((reinterpret(nearest, u32) - overshot) | inexact, f32);
}

/// The same from a 64-bit integer to f64, which may lack its last 11 bits.
Operand round_integer_to_odd(const Operand& value) {
  const Operand nearest = cast(value, f64);
  const Operand lost = value & 0x7ff;
  const Operand odd = (value - lost) | ((lost + 0x7ff) & 0x800);
  return select(magnitude(nearest) < 0x1p53, nearest, cast(odd, f64));
}

/// An f32 that rounds to the same narrow float as the value does.
Operand before_narrowing(const Operand& value) {
  const DType from = value.type.element;
  if (from == f32 || size_of(from) <= 2) {
    return cast(value, f32);
  }
  return round_to_odd(from == i64 || from == u64 ? round_integer_to_odd(value) : cast(value, f64));
}

/// LLVM's own saturating conversion works one lane at a time on x86.
Operand saturate(const Operand& value, DType integer) {
  Builder& builder = *value.builder;
  const bool with_sign = is_signed_integer(integer);
  const Scalar lowest = Scalar::lowest(integer);
  const double beyond = std::ldexp(1.0, static_cast<int>(8 * size_of(integer)) - with_sign);
  if (size_of(integer) < size_of(i32)) {
    // Every float holds both limits, so it can be clamped first.
    const Operand number = with_sign ? select(is_nan(value), 0, value) : value;
    const Operand above = select(number > lowest.as_double(), number, lowest.as_double());
    return convert("trunc", convert("fptosi", at_most(above, beyond - 1), i32), integer);
  }

  Operand result = convert(with_sign ? "fptosi" : "fptoui", value, integer);
  result = select(value > lowest.as_double(), result, builder.constant(lowest, value.type.lanes));
  result =
      select(value >= beyond, builder.constant(Scalar::highest(integer), value.type.lanes), result);
  return with_sign ? select(is_nan(value), 0, result) : result;
}

Operand cast_integer(const Operand& value, DType element) {
  const DType from = value.type.element;
  if (is_float(element)) {
    return convert(is_signed_integer(from) ? "sitofp" : "uitofp", value, element);
  }
  if (from == boolean || size_of(from) < size_of(element)) {
    return convert(is_signed_integer(from) ? "sext" : "zext", value, element);
  }
  return size_of(from) == size_of(element) ? reinterpret(value, element)
                                           : convert("trunc", value, element);
}

}  // namespace

Operand cast(const Operand& value, DType element) {
  const DType from = value.type.element;
  if (from == element) {
    return value;
  }
  if (is_narrow_float(from)) {
    return cast(widen(value), element);
  }
  if (is_narrow_float(element)) {
    return narrow(before_narrowing(value), element);
  }
  if (element == boolean) {
    return not_equal(value, 0);
  }
  if (!is_float(from)) {
    return cast_integer(value, element);
  }
  return is_float(element) ? convert(element == f64 ? "fpext" : "fptrunc", value, element)
                           : saturate(value, element);
}

}  // namespace braze::codegen::llvm
