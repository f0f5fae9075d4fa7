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

std::string_view name_of(const Expr& real) {
  return real.kind() == Kind::function ? table[real.value()].name : "";
}

/// Follows reals as fractions, and notes what it takes for an f32 to hold each exactly.
class Fractions {
 public:
  std::optional<Exact> integer(const Expr& real) && {
    const std::optional<Fraction> whole = rounded("real_trunc", real);
    return whole ? std::optional(Exact{whole->top, all_of(needs_)}) : std::nullopt;
  }

 private:
  /// Half of what an f32 counts to, so that rounding takes no quotient across an integer.
  static constexpr std::int64_t largest_top = 1 << 23;
  static constexpr std::int64_t largest_bottom = 1 << 10;

  struct Fraction {
    Expr top;
    /// A power of two.
    std::int64_t bottom = 1;
  };

  std::optional<Fraction> of(const Expr& real) {
    std::optional<Fraction> x = real.constant() ? of_number(*real_value(real)) : of_call(real);
    return x && x->bottom <= largest_bottom && may_be_small(x->top) ? x : std::nullopt;
  }

  bool may_be_small(const Expr& top) {
    needs_.push_back(both(less_equal(-largest_top, top), less_equal(top, largest_top)));
    return needs_.back() != 0;
  }

  static std::optional<Fraction> of_number(double x) {
    for (std::int64_t bottom = 1; bottom <= largest_bottom; bottom *= 2, x *= 2) {
      if (std::abs(x) <= largest_top && x == std::floor(x)) {
        return Fraction{std::llround(x), bottom};
      }
    }
    return std::nullopt;
  }

  std::optional<Fraction> of_call(const Expr& real) {
    const std::string_view name = name_of(real);
    if (name.empty()) {
      return std::nullopt;
    }
    const Expr& first = real.operands().front();
    if (name == "to_real") {
      return Fraction{first};
    }
    if (name == "real_floor" || name == "real_ceil" || name == "real_trunc") {
      return rounded(name, first);
    }

    const std::optional<Fraction> a = of(first);
    if (!a || real.operands().size() == 1) {
      return name == "round_to_f32" ? a : std::nullopt;
    }
    const std::optional<Fraction> b = of(real.operands().back());
    return b ? combined(name, *a, *b) : std::nullopt;
  }

  static std::optional<Fraction> combined(std::string_view name, const Fraction& a,
                                          const Fraction& b) {
    if (name == "real_mul") {
      return Fraction{a.top * b.top, a.bottom * b.bottom};
    }
    if (const std::int64_t by = b.top.constant().value_or(0);
        name == "real_div" && by > 0 && std::has_single_bit<std::uint64_t>(by)) {
      return Fraction{a.top * b.bottom, a.bottom * by};
    }

    const std::int64_t bottom = std::max(a.bottom, b.bottom);
    const Expr x = a.top * (bottom / a.bottom);
    const Expr y = b.top * (bottom / b.bottom);
    if (name == "real_add" || name == "real_sub") {
      return Fraction{name == "real_add" ? x + y : x - y, bottom};
    }
    if (name == "real_min" || name == "real_max") {
      return Fraction{name == "real_min" ? min(x, y) : max(x, y), bottom};
    }
    return std::nullopt;
  }

  /// To an integer, by the function of that name. Here a quotient may have any divisor.
  std::optional<Fraction> rounded(std::string_view name, const Expr& real) {
    const Expr& inner = name_of(real) == "round_to_f32" ? real.operands()[0] : real;
    const bool divides = name_of(inner) == "real_div";
    const std::optional<Fraction> a = of(divides ? inner.operands()[0] : inner);
    const std::optional<Fraction> b = divides ? of(inner.operands()[1]) : Fraction{1};
    if (!a || !b || !may_be_small(a->top * b->bottom)) {
      return std::nullopt;
    }

    const Expr top = a->top * b->bottom;
    const Expr bottom = b->top * a->bottom;
    needs_.push_back(less(0, bottom));
    const Expr rounds_up = name == "real_trunc" ? less(top, 0) : Expr(name == "real_ceil" ? 1 : 0);
    return Fraction{select(rounds_up, ceil_div(top, bottom), top / bottom)};
  }

  std::vector<Expr> needs_;
};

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

std::optional<Exact> to_exact_integer(const Expr& real) {
  return Fractions().integer(real);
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
