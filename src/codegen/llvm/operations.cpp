#include "codegen/llvm/operations.h"

#include "base/error.h"
#include "codegen/llvm/cast.h"
#include "codegen/llvm/math.h"

namespace braze::codegen::llvm {
namespace {

/// Calls libm, by the name of the f64 function, for one lane after another. A loop compiles much
/// faster than a call for each lane.
Operand call_libm(const std::string& name, const std::vector<Operand>& operands) {
  Builder& builder = *operands.front().builder;
  const Type type = operands.front().type;
  const std::string function = type.element == f32 ? name + "f" : name;
  if (type.lanes == 1) {
    return builder.call(function, operands);
  }

  std::vector<std::string> arrays;
  for (const Operand& operand : operands) {
    arrays.push_back(builder.allocate(type.element, type.lanes));
    builder.store(operand, arrays.back());
  }

  builder.repeat(builder.index(type.lanes), [&](const Operand& lane) {
    std::vector<Operand> scalars;
    scalars.reserve(arrays.size());
    for (const std::string& array : arrays) {
      scalars.push_back(builder.load({type.element}, builder.offset(array, type.element, lane)));
    }
    builder.store(builder.call(function, scalars),
                  builder.offset(arrays.front(), type.element, lane));
  });
  return builder.load(type, arrays.front());
}

Operand elementary(const std::string& name, Operand (*of_f32)(const Operand&), const Operand& x) {
  return x.type.element == f32 ? of_f32(x) : call_libm(name, {x});
}

/// libm is called only for a vector that has an unusual lane, and only such lanes take its results.
Operand completed(const UsualValue& usual, const std::string& name,
                  const std::vector<Operand>& operands) {
  Builder& builder = *usual.value.builder;
  Operand is_enough = usual.is_usual;
  if (const int lanes = is_enough.type.lanes; lanes > 1) {
    const std::string bits = braze::format("i{}", lanes);
    const Operand mask = builder.define({i64}, "bitcast {} to {}", is_enough, bits);
    is_enough = builder.define({boolean}, "icmp eq {} {}, -1", bits, mask.text);
  }
  return builder.choose(
      is_enough, [&] { return usual.value; },
      [&] { return select(usual.is_usual, usual.value, call_libm(name, operands)); });
}

Operand float_function(ScalarOp op, const std::vector<Operand>& operands) {
  const Operand& a = operands.front();
  const Operand& b = operands.back();
  if (a.type.element != f32) {
    return call_libm(to_string(op), operands);
  }
  if (op == ScalarOp::atan2) {
    return atan2_f32(a, b);
  }
  return completed(op == ScalarOp::sin   ? sin_f32(a)
                   : op == ScalarOp::cos ? cos_f32(a)
                                         : pow_f32(a, b),
                   to_string(op), operands);
}

/// Only e^-|x| is computed, so that the tiny results far to the left are not lost to an overflow.
Operand sigmoid(const Operand& x) {
  const Operand decay = elementary("exp", exp_f32, -magnitude(x));
  return select(x < 0, decay, 1) / (decay + 1);
}

Operand absolute(const Operand& a) {
  if (is_float(a.type.element)) {
    return magnitude(a);
  }
  return is_signed_integer(a.type.element) ? select(a < 0, -a, a) : a;
}

/// x86 has no instruction for LLVM's own maximum, and LLVM 16 aborts on it there.
Operand extremum(ScalarOp op, const Operand& a, const Operand& b) {
  const Operand unless_b_is_nan = op == ScalarOp::max ? at_least(a, b) : at_most(a, b);
  return is_float(a.type.element) ? select(is_nan(b), b, unless_b_is_nan) : unless_b_is_nan;
}

/// Whether the processor may trap on this divisor: 0, or -1 under the lowest integer.
Operand may_trap(const Operand& divisor) {
  return is_signed_integer(divisor.type.element) ? equal(divisor, 0) | equal(divisor, -1)
                                                 : equal(divisor, 0);
}

Operand truncating_quotient(const Operand& a, const Operand& b) {
  // Division by 0 or -1 gives the same as multiplication.
  const Operand special = may_trap(b);
  return select(special, a * b, a / select(special, 1, b));
}

Operand truncating_remainder(const Operand& a, const Operand& b) {
  return a % select(may_trap(b), 1, b);
}

/// Whether rounding down differs from truncating.
Operand rounds_down(const Operand& remainder, const Operand& divisor) {
  return not_equal(remainder, 0) & ((remainder ^ divisor) < 0);
}

Operand floor_quotient(const Operand& a, const Operand& b) {
  return truncating_quotient(a, b) -
         cast(rounds_down(truncating_remainder(a, b), b), a.type.element);
}

Operand floor_remainder(const Operand& a, const Operand& b) {
  const Operand remainder = truncating_remainder(a, b);
  return select(rounds_down(remainder, b), remainder + b, remainder);
}

/// By squaring, from the exponent's highest bit down.
Operand integer_power(const Operand& base, const Operand& exponent) {
  Builder& builder = *base.builder;
  const Type type = base.type;
  const auto last = static_cast<std::int64_t>(8 * size_of(type.element) - 1);

  const std::string power = builder.allocate(type.element, type.lanes);
  builder.store(constant_like(base, 1), power);
  builder.repeat(builder.index(last + 1), [&](const Operand& step) {
    const Operand bit = builder.splat(cast(builder.index(last) - step, type.element), type.lanes);
    const Operand root = builder.load(type, power);
    builder.store(root * root * select(equal((exponent >> bit) & 1, 0), 1, base), power);
  });

  const Operand result = builder.load(type, power);
  return is_signed_integer(type.element)
             ? select((exponent < 0) & not_equal(absolute(base), 1), 0, result)
             : result;
}

Operand shift(ScalarOp op, const Operand& a, const Operand& count) {
  const auto last = static_cast<double>(8 * size_of(a.type.element) - 1);
  const Operand within = equal(count & ~constant_like(count, last), 0);

  if (op == ScalarOp::shift_right && is_signed_integer(a.type.element)) {
    return a >> select(within, count, last);
  }
  return select(within, op == ScalarOp::shift_left ? a << count : a >> count, 0);
}

}  // namespace

Operand apply(ScalarOp op, const std::vector<Operand>& operands, DType result) {
  const Operand& a = operands.front();
  const Operand& b = operands.back();
  Builder& builder = *a.builder;

  switch (op) {
    case ScalarOp::cast:
      return cast(a, result);
    case ScalarOp::bitcast:
      return reinterpret(a, result);
    case ScalarOp::neg:
      return -a;
    case ScalarOp::abs:
      return absolute(a);
    case ScalarOp::bit_not:
      return ~a;
    case ScalarOp::floor:
    case ScalarOp::ceil:
    case ScalarOp::trunc:
    case ScalarOp::sqrt:
      return builder.intrinsic(info(op).name, operands);
    case ScalarOp::round:
      return builder.intrinsic("rint", operands);
    case ScalarOp::rsqrt:
      return constant_like(a, 1) / builder.intrinsic("sqrt", operands);
    case ScalarOp::exp:
      return elementary("exp", exp_f32, a);
    case ScalarOp::exp2:
      return elementary("exp2", exp2_f32, a);
    case ScalarOp::expm1:
      return elementary("expm1", expm1_f32, a);
    case ScalarOp::log:
      return elementary("log", log_f32, a);
    case ScalarOp::log2:
      return elementary("log2", log2_f32, a);
    case ScalarOp::log10:
      return elementary("log10", log10_f32, a);
    case ScalarOp::log1p:
      return elementary("log1p", log1p_f32, a);
    case ScalarOp::tanh:
      return elementary("tanh", tanh_f32, a);
    case ScalarOp::erf:
      return elementary("erf", erf_f32, a);
    case ScalarOp::sigmoid:
      return sigmoid(a);
    case ScalarOp::sin:
    case ScalarOp::cos:
    case ScalarOp::atan2:
      return float_function(op, operands);
    case ScalarOp::pow:
      return is_float(a.type.element) ? float_function(op, operands) : integer_power(a, b);
    case ScalarOp::add:
      return a + b;
    case ScalarOp::sub:
      return a - b;
    case ScalarOp::mul:
      return a * b;
    case ScalarOp::fma:
      return multiply_add(a, operands[1], b);
    case ScalarOp::div:
      return a / b;
    case ScalarOp::floor_div:
      return floor_quotient(a, b);
    case ScalarOp::trunc_div:
      return truncating_quotient(a, b);
    case ScalarOp::floor_mod:
      return floor_remainder(a, b);
    case ScalarOp::trunc_mod:
      return is_float(a.type.element) ? call_libm("fmod", operands) : truncating_remainder(a, b);
    case ScalarOp::max:
    case ScalarOp::min:
      return extremum(op, a, b);
    case ScalarOp::bit_and:
      return a & b;
    case ScalarOp::bit_or:
      return a | b;
    case ScalarOp::bit_xor:
      return a ^ b;
    case ScalarOp::shift_left:
    case ScalarOp::shift_right:
      return shift(op, a, b);
    case ScalarOp::equal:
      return equal(a, b);
    case ScalarOp::not_equal:
      return not_equal(a, b);
    case ScalarOp::less:
      return a < b;
    case ScalarOp::less_equal:
      return a <= b;
    case ScalarOp::select:
      return select(a, operands[1], b);
  }
  unreachable();
}

}  // namespace braze::codegen::llvm
