#include "symbolic/real.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "symbolic/functions.h"
#include "symbolic/node.h"

namespace braze::sym {
namespace {

using Bits = std::int64_t;
using Result = Function::Result;

double from_bits(Bits bits) {
  return std::bit_cast<double>(bits);
}

/// Processors differ in the sign that they give a NaN.
Bits to_bits(double value) {
  return std::bit_cast<Bits>(std::isnan(value) ? std::numeric_limits<double>::quiet_NaN() : value);
}

double nearest_f32(double value) {
  return Scalar::from_double(f32, value).as_double();
}

std::array<double, 2> simplest_fraction(double number) {
  constexpr double largest_term = INT32_MAX;
  if (!(std::abs(number) < largest_term)) {
    return {0, 0};
  }

  std::array<double, 2> before = {1, 0};
  std::array<double, 2> best = {std::floor(number), 1};
  for (double rest = number; nearest_f32(best[0] / best[1]) != nearest_f32(number);) {
    rest = 1 / (rest - std::floor(rest));
    const double term = std::floor(rest);
    const std::array next = {best[0] * term + before[0], best[1] * term + before[1]};
    if (next[1] > largest_term) {
      break;
    }
    before = std::exchange(best, next);
  }
  return best;
}

// From the reals x and y, to an integer or to a real.
#define BRAZE_TO_INTEGER(name, arity, result, formula) \
  Function {                                           \
    name, arity, result, [](Bits a, Bits b) -> Bits {  \
      [[maybe_unused]] const double x = from_bits(a);  \
      [[maybe_unused]] const double y = from_bits(b);  \
      return formula;                                  \
    }                                                  \
  }
#define BRAZE_TO_REAL(name, arity, result, formula) \
  BRAZE_TO_INTEGER(name, arity, result, to_bits(formula))

/// One that stands for a scalar operation has its name, after "real_".
constexpr std::array table = {
    BRAZE_TO_REAL("to_real", 1, Result::keeps_sign, static_cast<double>(a)),
    BRAZE_TO_REAL("widen_bits", 1, Result::any,
                  std::bit_cast<float>(static_cast<std::uint32_t>(a))),
    BRAZE_TO_REAL("round_to_f32", 1, Result::keeps_sign, nearest_f32(x)),
    BRAZE_TO_INTEGER("to_integer", 1, Result::keeps_sign, Scalar::from_double(i64, x).as_integer()),
    BRAZE_TO_INTEGER("numerator", 1, Result::keeps_sign, std::llround(simplest_fraction(x)[0])),
    BRAZE_TO_INTEGER("denominator", 1, Result::non_negative, std::llround(simplest_fraction(x)[1])),
    BRAZE_TO_REAL("real_neg", 1, Result::any, -x),
    BRAZE_TO_REAL("real_abs", 1, Result::non_negative, std::abs(x)),
    BRAZE_TO_REAL("real_floor", 1, Result::keeps_sign, std::floor(x)),
    BRAZE_TO_REAL("real_ceil", 1, Result::keeps_sign, std::ceil(x)),
    BRAZE_TO_REAL("real_trunc", 1, Result::keeps_sign, std::trunc(x)),
    BRAZE_TO_REAL("real_round", 1, Result::keeps_sign, std::nearbyint(x)),
    BRAZE_TO_REAL("real_sqrt", 1, Result::keeps_sign, std::sqrt(x)),
    BRAZE_TO_REAL("real_exp", 1, Result::non_negative, std::exp(x)),
    BRAZE_TO_REAL("real_log", 1, Result::any, std::log(x)),
    BRAZE_TO_REAL("real_add", 2, Result::keeps_sign, x + y),
    BRAZE_TO_REAL("real_sub", 2, Result::any, x - y),
    BRAZE_TO_REAL("real_mul", 2, Result::keeps_sign, x* y),
    BRAZE_TO_REAL("real_div", 2, Result::keeps_sign, x / y),
    BRAZE_TO_REAL("real_trunc_mod", 2, Result::keeps_sign, std::fmod(x, y)),
    BRAZE_TO_REAL("real_pow", 2, Result::keeps_sign, std::pow(x, y)),
    BRAZE_TO_REAL("real_max", 2, Result::keeps_sign, x > y || std::isnan(x) ? x : y),
    BRAZE_TO_REAL("real_min", 2, Result::keeps_sign, x < y || std::isnan(x) ? x : y),
    BRAZE_TO_INTEGER("real_equal", 2, Result::condition, x == y ? 1 : 0),
    BRAZE_TO_INTEGER("real_not_equal", 2, Result::condition, x != y ? 1 : 0),
    BRAZE_TO_INTEGER("real_less", 2, Result::condition, x < y ? 1 : 0),
    BRAZE_TO_INTEGER("real_less_equal", 2, Result::condition, x <= y ? 1 : 0),
};

#undef BRAZE_TO_REAL
#undef BRAZE_TO_INTEGER

Expr call(std::string_view name, const Expr& operand) {
  return call(*find_function(name), {&operand, 1});
}

}  // namespace

std::span<const Function> functions() {
  return table;
}

const Function* find_function(std::string_view name) {
  const auto* found = std::ranges::find(table, name, &Function::name);
  return found != table.end() ? found : nullptr;
}

Expr call(const Function& function, std::span<const Expr> operands) {
  if (operands.front().constant() && operands.back().constant()) {
    return function.evaluate(operands.front().value(), operands.back().value());
  }
  return make_node(Kind::function, {operands.begin(), operands.end()}, {},
                   &function - table.data());
}

Expr real(double value) {
  return to_bits(value);
}

std::optional<double> real_value(const Expr& real) {
  return real.constant() ? std::optional(from_bits(real.value())) : std::nullopt;
}

Expr to_real(const Expr& integer) {
  return call("to_real", integer);
}

Expr widen_bits(const Expr& bits) {
  return call("widen_bits", bits);
}

Expr to_integer(const Expr& real) {
  return call("to_integer", real);
}

Expr round_to_f32(const Expr& real) {
  return call("round_to_f32", real);
}

std::optional<Expr> on_reals(ScalarOp op, const std::vector<Expr>& operands) {
  const Function* function = find_function("real_" + to_string(op));
  return function != nullptr ? std::optional(call(*function, operands)) : std::nullopt;
}

Expr numerator(const Expr& real) {
  return call("numerator", real);
}

Expr denominator(const Expr& real) {
  return call("denominator", real);
}

}  // namespace braze::sym
