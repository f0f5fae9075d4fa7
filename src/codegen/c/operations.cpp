#include "codegen/c/operations.h"

#include "base/error.h"
#include "codegen/c/library.h"

namespace braze::codegen::c {
namespace {

/// From f32 or f64. The bounds, as floats, are exact or else the power of two just outside.
std::string saturate(const std::string& x, DType from, DType to) {
  const Scalar lowest = Scalar::lowest(to);
  const Scalar highest = Scalar::highest(to);
  return format("({0} != {0} ? ({1})0 : {0} <= {2} ? {3} : {0} >= {4} ? {5} : ({1}){0})", x, to,
                literal(lowest.cast(from)), literal(lowest), literal(highest.cast(from)),
                literal(highest));
}

/// Between types other than the narrow floats.
std::string convert(const std::string& x, DType from, DType to) {
  if (from == to) {
    return x;
  }
  if (to == boolean) {
    return format("({} != 0)", x);
  }
  if (from == f32 && is_byte(to)) {
    return format("saturate_to_{}({})", to, x);
  }
  if (is_float(from) && is_integer(to)) {
    return saturate(x, from, to);
  }
  return is_integer(to) ? fill("$N($0)", to, {x}) : format("({}){}", to, x);
}

/// An f32 that rounds to the same narrow float as x does. Rounding to nearest twice would not.
std::string before_narrowing(const std::string& x, DType from, DType to) {
  if (from == f64) {
    return format("round_to_odd_f64({})", x);
  }
  // An integer that an f32 cannot hold is far too large for an f16.
  if (is_integer(from) && size_of(from) >= 4 && to == bf16) {
    return format("round_to_odd_{}({})", from == u64 ? u64 : i64, x);
  }
  return convert(x, from, f32);
}

std::string widened_lane(const Type& type, const Parts& parts, int lane) {
  if (is_packed(type)) {
    return format("widen_{}_{}({})", lane % 2 == 0 ? "low" : "high", type.element, parts[lane / 2]);
  }
  return is_narrow_float(type.element) ? format("widen_{}({})", type.element, parts[lane])
                                       : parts[lane];
}

}  // namespace

Parts cast(const Type& from, const Parts& parts, DType to) {
  if (from.element == to) {
    return parts;
  }

  const DType wide = is_narrow_float(from.element) ? f32 : from.element;
  const auto converted = [&](int lane) {
    const std::string x = widened_lane(from, parts, lane);
    return is_narrow_float(to) ? before_narrowing(x, wide, to) : convert(x, wide, to);
  };

  Parts result;
  if (is_packed({to, from.lanes})) {
    for (int low = 0; low < from.lanes; low += 2) {
      result.push_back(format("narrow_pair_{}({}, {})", to, converted(low), converted(low + 1)));
    }
  } else {
    for (int lane = 0; lane < from.lanes; ++lane) {
      result.push_back(is_narrow_float(to) ? format("narrow_{}({})", to, converted(lane))
                                           : converted(lane));
    }
  }
  return result;
}

Parts bitcast(const Type& from, const Parts& parts, DType to) {
  const auto is_native = [](DType type) { return type == f32 || type == f64; };
  Parts lanes;
  for (int lane = 0; lane < from.lanes; ++lane) {
    const std::string x = lane_of(from, parts, lane);
    const std::string bits = is_native(from.element) ? format("bits_{}({})", from.element, x) : x;
    lanes.push_back(is_native(to) ? format("as_{}({})", to, bits) : format("({}){}", to, bits));
  }
  return from_lanes({to, from.lanes}, std::move(lanes));
}

std::string_view pattern_of(ScalarOp op, DType type) {
  const bool real = is_float(type);
  const bool has_sign = is_signed_integer(type);
  const char* const unsigned_quotient = "$1 == 0 ? 0 : $0 / $1";
  const char* const unsigned_remainder = "$1 == 0 ? 0 : $0 % $1";

  using enum ScalarOp;
  switch (op) {
    case cast:
    case bitcast:
      break;
    case neg:
      return real ? "-$0" : "$N(0 - ($U)$0)";
    case abs:
      return real ? "fabs($0)" : has_sign ? "$0 < 0 ? $N(0 - ($U)$0) : $0" : "$0";
    case bit_not:
      return type == boolean ? "!$0" : "($T)~$0";
    case floor:
      return "floor($0)";
    case ceil:
      return "ceil($0)";
    case trunc:
      return "trunc($0)";
    case round:
      return "rint($0)";
    case sqrt:
      return "sqrt($0)";
    case rsqrt:
      return "rsqrt($0)";
    case exp:
      return "exp($0)";
    case exp2:
      return "exp2($0)";
    case expm1:
      return "expm1($0)";
    case log:
      return "log($0)";
    case log2:
      return "exact_log2_$T($0)";
    case log10:
      return "exact_log10_$T($0)";
    case log1p:
      return "log1p($0)";
    case sin:
      return "sin($0)";
    case cos:
      return "cos($0)";
    case tanh:
      return "tanh($0)";
    case erf:
      return "erf_$T($0)";
    case sigmoid:
      return "sigmoid_$T($0)";
    case add:
      return real ? "$0 + $1" : "$N(($U)$0 + ($U)$1)";
    case sub:
      return real ? "$0 - $1" : "$N(($U)$0 - ($U)$1)";
    case mul:
      return real ? "$0 * $1" : "$N(($U)$0 * ($U)$1)";
    case div:
      return "$0 / $1";
    case floor_div:
      return has_sign ? "floor_div_$T($0, $1)" : unsigned_quotient;
    case trunc_div:
      return has_sign ? "trunc_div_$T($0, $1)" : unsigned_quotient;
    case floor_mod:
      return has_sign ? "floor_mod_$T($0, $1)" : unsigned_remainder;
    case trunc_mod:
      return real ? "fmod($0, $1)" : has_sign ? "trunc_mod_$T($0, $1)" : unsigned_remainder;
    case pow:
      return real ? "pow($0, $1)" : "power_$T($0, $1)";
    case atan2:
      return "atan2($0, $1)";
    case max:
      return real ? "max_$T($0, $1)" : "$0 > $1 ? $0 : $1";
    case min:
      return real ? "min_$T($0, $1)" : "$0 < $1 ? $0 : $1";
    case bit_and:
      return "$0 & $1";
    case bit_or:
      return "$0 | $1";
    case bit_xor:
      return "$0 ^ $1";
    case shift_left:
      return "($U)$1 < $W ? ($T)(($U)$0 << $1) : 0";
    case shift_right:
      return has_sign ? "$0 >> (($U)$1 < $W ? $1 : $W - 1)" : "$1 < $W ? $0 >> $1 : 0";
    case equal:
      return "$0 == $1";
    case not_equal:
      return "$0 != $1";
    case less:
      return "$0 < $1";
    case less_equal:
      return "$0 <= $1";
    case fma:
      return "fma($0, $1, $2)";
    case select:
      return "$0 ? $1 : $2";
  }
  fail_internal("{} has no pattern", op);
}

}  // namespace braze::codegen::c
