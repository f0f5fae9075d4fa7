// Operators, comparisons and choices, element by element, and the primitives on elements.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/overloaded.h"
#include "graph/ops/define.h"
#include "graph/text/syntax.h"

namespace braze::graph {
namespace {

bool holds_exactly(DType type, Scalar number) {
  const Scalar converted = number.cast(type);
  if (is_float(type)) {
    return converted.as_double() == number.as_double() || std::isnan(number.as_double());
  }
  return converted.as_double() == number.as_double() &&
         (is_float(number.type()) || converted.cast(number.type()) == number);
}

bool holds_exactly(DType type, const Operand& operand) {
  return match(
      operand.value, [](Value) { return true; },
      [&](const sym::Expr& size) {
        return size.constant() && holds_exactly(type, Scalar::from_integer(i64, size.value()));
      },
      [&](Scalar number) { return holds_exactly(type, number); });
}

/// The first tensor, whose type the numbers take.
Value typed_operand(std::string_view operation, std::span<const Operand> operands) {
  for (const Operand& operand : operands) {
    if (const Value* tensor = std::get_if<Value>(&operand.value)) {
      return *tensor;
    }
  }
  fail_argument("{}: one operand must be a tensor, to give the type", operation);
}

/// A float cannot hold every integer, but it can hold the two parts, and the small one has the
/// parity. Neither has the other sign, so their powers are never 0 and infinity.
Value float_to_integer(Value base, Value exponent) {
  const auto raised = [&](Value part) {
    return apply(ScalarOp::pow, {base, convert(part, base.type())});
  };
  if (size_of(exponent.type()) <= 2) {
    return raised(exponent);
  }
  const Value small = apply(ScalarOp::trunc_mod, {exponent, 256});
  return raised(exponent - small) * raised(small);
}

/// An approximate power may lie just below the whole number that it should be, and lacks the low
/// bits of a large one.
Value integer_to_float(Value base, Value exponent) {
  using enum ScalarOp;
  // Twice what a function of f64 may be off by.
  constexpr double slack = 0x1p-49;

  const Value real = apply(pow, {convert(base, f64), exponent});
  const Value nearest = apply(round, {real});
  const Value size = apply(abs, {real});
  const Value is_whole = apply(less_equal, {apply(abs, {real - nearest}), size * slack});
  const Value truncated = convert(where(is_whole, nearest, real), base.type());

  const Value count = convert(exponent, u8);
  const Value is_exact =
      apply(bit_and, {apply(equal, {convert(count, f64), exponent}),
                      apply(less, {size, Scalar::highest(base.type()).as_double()})});
  return where(is_exact, power(base, count), truncated);
}

/// Whether the rest of a truncating division shows that its quotient was rounded up.
Value is_rounded_up(Value rest, Value divisor) {
  return is_unequal(rest, 0) & is_unequal(is_less(rest, 0), is_less(divisor, 0));
}

/// For floats, by Python's rule: a == b * (a // b) + a % b.
Value floor_divide(const Operand& a, const Operand& b) {
  const Value model = typed_operand("floor_divide", std::array{a, b});
  if (!is_float(model.type())) {
    return apply(ScalarOp::floor_div, {a, b});
  }

  const Value plain = widen(a / b);
  const Value dividend = widen(tensor_of(model.builder(), a, plain.type()));
  const Value divisor = widen(tensor_of(model.builder(), b, plain.type()));
  const Value rest = apply(ScalarOp::trunc_mod, {dividend, divisor});
  const Value truncated = apply(ScalarOp::round, {(dividend - rest) / divisor});
  const Value floored = where(is_rounded_up(rest, divisor), truncated - 1, truncated);
  // A zero has the sign of the plain quotient.
  const Value quotient = where(is_equal(floored, 0), plain * 0, floored);
  return convert(where(is_equal(divisor, 0), plain, quotient), model.type());
}

Value trunc_divide(const Operand& a, const Operand& b) {
  return is_float(typed_operand("trunc_divide", std::array{a, b}).type())
             ? apply(ScalarOp::trunc, {a / b})
             : apply(ScalarOp::trunc_div, {a, b});
}

/// Of NaN it is NaN, and of either zero it is 0.
Value sign(Value x) {
  if (x.type() == boolean) {
    return x;
  }
  const Value unit = convert(is_less(0, x), x.type()) - convert(is_less(x, 0), x.type());
  return is_float(x.type()) ? where(is_nan(x), x, unit) : unit;
}

Value is_inf(Value x) {
  return is_float(x.type()) ? is_equal(apply(ScalarOp::abs, {x}), HUGE_VAL) : is_nan(x);
}

/// These two pass over NaN.
Value fmax(Value a, Value b) {
  return where(is_less(b, a) | is_nan(b), a, b);
}

Value fmin(Value a, Value b) {
  return where(is_less(a, b) | is_nan(b), a, b);
}

Op primitive(std::string_view name, ScalarOp op) {
  const std::vector<Parameter> by_arity[] = {{"x"}, {"a", "b"}, {"a", "b", "c"}};
  return {name, by_arity[info(op).arity - 1], [op](std::span<const Argument> arguments) {
            std::vector<Operand> operands;
            std::ranges::transform(arguments, std::back_inserter(operands), Passing<Operand>::from);
            return graph::apply(op, operands);
          }};
}

}  // namespace

Value tensor_of(Builder& builder, const Operand& operand, DType type) {
  return match(
      operand.value, [](Value tensor) { return tensor; },
      [&](const sym::Expr& size) {
        return size.constant() ? tensor_of(builder, size.value(), type) : builder.size(size, type);
      },
      [&](Scalar number) {
        if (!is_float(type) && !holds_exactly(type, number)) {
          fail_argument("the number {} is not a value of type {}", number, type);
        }
        return builder.fill(number.cast(type));
      });
}

Value apply(ScalarOp op, const std::vector<Operand>& operands) {
  const std::size_t first = op == ScalarOp::select && !operands.empty() ? 1 : 0;
  const auto typed = std::span(operands).subspan(first);
  const Value model = typed_operand(info(op).name, typed);
  Builder& builder = model.builder();

  const auto exact = [&](const Operand& operand) { return holds_exactly(model.type(), operand); };
  const bool widens = is_half(model.type()) && first == 0 && !std::ranges::all_of(typed, exact);

  std::vector<Value> tensors;
  for (const Operand& operand : operands) {
    const DType type = tensors.size() < first ? boolean : model.type();
    const Value tensor = tensor_of(builder, operand, widens ? f32 : type);
    tensors.push_back(widens ? widen(tensor) : tensor);
  }
  const Value result = builder.pointwise(op, tensors);
  return widens && result.type() == f32 ? builder.retype(result, model.type()) : result;
}

Value operator-(Value x) {
  return apply(ScalarOp::neg, {x});
}

Value operator+(const Operand& a, const Operand& b) {
  return apply(ScalarOp::add, {a, b});
}

Value operator-(const Operand& a, const Operand& b) {
  return apply(ScalarOp::sub, {a, b});
}

Value operator*(const Operand& a, const Operand& b) {
  return apply(ScalarOp::mul, {a, b});
}

Value operator/(const Operand& a, const Operand& b) {
  return apply(ScalarOp::div, {a, b});
}

Value operator&(Value a, Value b) {
  return apply(ScalarOp::bit_and, {a, b});
}

Value operator|(Value a, Value b) {
  return apply(ScalarOp::bit_or, {a, b});
}

Value operator!(Value x) {
  return apply(ScalarOp::bit_not, {x});
}

Value is_less(const Operand& a, const Operand& b) {
  return apply(ScalarOp::less, {a, b});
}

Value is_at_most(const Operand& a, const Operand& b) {
  return apply(ScalarOp::less_equal, {a, b});
}

Value is_equal(const Operand& a, const Operand& b) {
  return apply(ScalarOp::equal, {a, b});
}

Value is_unequal(const Operand& a, const Operand& b) {
  return apply(ScalarOp::not_equal, {a, b});
}

Value is_nan(Value x) {
  return is_unequal(x, x);
}

Value maximum(const Operand& a, const Operand& b) {
  return apply(ScalarOp::max, {a, b});
}

Value minimum(const Operand& a, const Operand& b) {
  return apply(ScalarOp::min, {a, b});
}

Value convert(Value x, DType type) {
  return x.type() == type ? x : x.builder().retype(x, type);
}

Value widen(Value x) {
  return convert(x, compute_type(x.type()));
}

Value where(Value condition, const Operand& a, const Operand& b) {
  return apply(ScalarOp::select, {condition, a, b});
}

Value remainder(const Operand& a, const Operand& b) {
  const Value model = typed_operand("remainder", std::array{a, b});
  if (!is_float(model.type())) {
    return apply(ScalarOp::floor_mod, {a, b});
  }

  const Value divisor = tensor_of(model.builder(), b, model.type());
  const Value rest = apply(ScalarOp::trunc_mod, {a, divisor});
  return where(is_rounded_up(rest, divisor), rest + divisor, rest);
}

Value power(Value base, Value exponent) {
  const DType type = base.type();
  if (type == exponent.type()) {
    return apply(ScalarOp::pow, {base, exponent});
  }
  if (is_float(type) != is_float(exponent.type())) {
    return is_float(type) ? convert(float_to_integer(widen(base), exponent), type)
                          : integer_to_float(base, convert(exponent, f64));
  }

  const DType real = type == f64 || exponent.type() == f64 ? f64 : f32;
  const DType whole = is_signed_integer(exponent.type()) ? i64 : u64;
  const DType wide = is_float(type) ? real : whole;
  return convert(power(convert(base, wide), convert(exponent, wide)), type);
}

Value clip(Value x, const Operand& low, const Operand& high) {
  return minimum(maximum(x, low), high);
}

Ops arithmetic_ops() {
  Ops ops = {
      define("bitcast", {"x", "dtype"},
             [](Value x, DType type) { return x.builder().bitcast(x, type); }),
      define("cast", {"x", "dtype"}, [](Value x, DType type) { return x.builder().cast(x, type); }),
      define("clip", {"x", "low", "high"}, clip),
      define("floor_divide", {"a", "b"}, floor_divide),
      define("fmax", {"a", "b"}, fmax),
      define("fmin", {"a", "b"}, fmin),
      define("greater", {"a", "b"},
             [](const Operand& a, const Operand& b) { return is_less(b, a); }),
      define("greater_equal", {"a", "b"},
             [](const Operand& a, const Operand& b) { return is_at_most(b, a); }),
      define("isinf", {"x"}, is_inf),
      define("isnan", {"x"}, is_nan),
      define("remainder", {"a", "b"}, remainder),
      define("retype", {"x", "dtype"},
             [](Value x, DType type) { return x.builder().retype(x, type); }),
      define("sign", {"x"}, sign),
      define("trunc_divide", {"a", "b"}, trunc_divide),
      primitive("where", ScalarOp::select),
  };
  for (const ScalarOpInfo& row : scalar_ops) {
    if (!converts(row.op)) {
      ops.push_back(primitive(pointwise_name(row.op), row.op));
    }
  }
  return ops;
}

}  // namespace braze::graph
