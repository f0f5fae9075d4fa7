// Random expressions, each built twice: once symbolically, and once with plain integers.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "symbolic/facts.h"
#include "symbolic/parse.h"
#include "symbolic/tape.h"

namespace braze::sym {
namespace {

struct Known {
  Expr expr;
  std::int64_t value;
};

class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed) {
    for (const char* name : {"a", "b", "c"}) {
      if (pick(2) == 0) {
        symbols.push_back(symbol(name));
        values.push_back(pick(4) == 0 ? 8 * pick(4) : pick(12));
      } else {
        add_declared_symbol(name);
      }
    }
  }

  Known number(int depth) {
    if (depth == 0) {
      const std::int64_t constant = pick(12) - 3;
      const std::int64_t which = pick(5);
      return which < 3 ? Known{symbols[which], values[which]} : Known{constant, constant};
    }

    const auto [a, x] = number(depth - 1);
    const auto [b, y] = number(static_cast<int>(pick(depth)));
    switch (pick(10)) {
      case 0:
      case 1:
        return {a + b, x + y};
      case 2:
        return {a - b, x - y};
      case 3:
      case 4:
        return {a * b, x * y};
      case 5:
        return {a / b, floor_div(x, y)};
      case 6:
        return {a % b, floor_mod(x, y)};
      case 7:
        return {min(a, b), std::min(x, y)};
      case 8:
        return {max(a, b), std::max(x, y)};
      default:
        const Known test = condition(depth - 1);
        return {select(test.expr, a, b), test.value != 0 ? x : y};
    }
  }

  Known condition(int depth) {
    const auto [a, x] = number(depth);
    const auto [b, y] = number(static_cast<int>(pick(depth + 1)));
    switch (pick(5)) {
      case 0:
        return {equal(a, b), x == y};
      case 1:
        return {equal(a, b + x - y), 1};
      case 2:
        return {divisible(a, 4), x % 4 == 0};
      case 3:
        return {any_of({less(a, b), equal(a, 1)}), x < y || x == 1};
      default:
        return {less_equal(a, b), x <= y};
    }
  }

  /// Facts that hold of the symbols' values.
  Facts facts() {
    Facts facts;
    for (std::int64_t count = pick(5); count > 0; --count) {
      const Known fact = condition(static_cast<int>(pick(2)));
      facts.assume(fact.value != 0 ? fact.expr : negation(fact.expr));
    }
    return facts;
  }

  std::int64_t evaluate(const Expr& expr) const {
    std::int64_t result = 0;
    Tape(symbols, {&expr, 1}).evaluate(values, {&result, 1});
    return result;
  }

  std::vector<Expr> symbols;
  std::vector<std::int64_t> values;

 private:
  /// Perhaps negative, as a stride may be. Its value is often at an end of its range.
  void add_declared_symbol(const char* name) {
    const std::int64_t divisor = pick(2) == 0 ? 1 : 2 + pick(3);
    const std::int64_t value = (pick(12) - 4) * divisor;
    const std::int64_t lower = pick(4) == 0 ? no_lower_bound : value - pick(2) * pick(9);
    const std::int64_t upper = pick(4) == 0 ? no_upper_bound : value + pick(2) * pick(9);
    symbols.push_back(symbol(name, {lower, upper}, divisor));
    values.push_back(value);
  }

  std::int64_t pick(std::int64_t count) { return static_cast<std::int64_t>(random_() % count); }

  std::mt19937 random_;
};

constexpr unsigned seeds = 2000;

TEST(Simplifier, KeepsValuesAndNeverOverstatesBounds) {
  for (unsigned seed = 0; seed < seeds; ++seed) {
    Generator generator(seed);
    const auto [expr, value] = seed % 4 == 0 ? generator.condition(2) : generator.number(3);
    const Facts facts = generator.facts();
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + to_string(expr));

    ASSERT_EQ(generator.evaluate(expr), value);
    ASSERT_EQ(generator.evaluate(facts.simplify(expr)), value);
    ASSERT_TRUE(expr.bounds().contains(value));
    ASSERT_TRUE(facts.bounds(expr).contains(value));
    ASSERT_EQ(floor_mod(value, facts.divisor(expr)), 0);
    ASSERT_EQ(floor_mod(value, expr.divisor()), 0);
  }
}

TEST(Expr, KeepsItsValueThroughSubstitutionAndExactDivision) {
  int quotients = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    Generator generator(seed);
    const auto [expr, value] = generator.number(3);
    const auto [other, other_value] = generator.number(1);
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + to_string(expr));

    const Expr equal_in_value = other + (generator.values[0] - other_value);
    ASSERT_EQ(generator.evaluate(substitute(expr, {{generator.symbols[0], equal_in_value}})),
              value);

    if (const auto quotient = other_value != 0 ? exact_quotient(expr, other) : std::nullopt) {
      ASSERT_EQ(generator.evaluate(*quotient) * other_value, value) << to_string(other);
      ++quotients;
    }
  }
  EXPECT_GT(quotients, seeds / 20);
}

TEST(Interval, HoldsEveryResultEvenWhereItsEndsOverflow) {
  constexpr std::int64_t huge = std::int64_t{1} << 62;
  const std::vector<std::int64_t> ends = {no_lower_bound, -huge, -(1LL << 32),  -3, -1, 0, 1, 2,
                                          1LL << 32,      huge,  no_upper_bound};
  std::vector<std::pair<Interval, std::int64_t>> members;
  for (const std::int64_t lower : ends) {
    for (const std::int64_t upper : ends) {
      for (const std::int64_t x : std::span(ends).subspan(1, ends.size() - 2)) {
        if (lower <= x && x <= upper) {
          members.push_back({{lower, upper}, x});
        }
      }
    }
  }

  for (const auto& [a, x] : members) {
    for (const auto& [b, y] : members) {
      std::int64_t result = 0;
      ASSERT_TRUE(__builtin_add_overflow(x, y, &result) || (a + b).contains(result))
          << x << " + " << y;
      ASSERT_TRUE(__builtin_mul_overflow(x, y, &result) || (a * b).contains(result))
          << x << " * " << y;
      ASSERT_TRUE((a / b).contains(floor_div(x, y))) << x << " / " << y;
      ASSERT_TRUE((a % b).contains(floor_mod(x, y))) << x << " % " << y;
    }
  }
}

TEST(Text, ReadsBackWithTheSameValue) {
  for (unsigned seed = 0; seed < seeds / 4; ++seed) {
    Generator generator(seed);
    const auto [expr, value] = generator.number(3);
    const std::string text = to_string(expr);

    Lexer lexer(text, "test");
    const Expr read = parse_expr(lexer, [&](const std::string& name) {
      return *std::ranges::find(generator.symbols, name, &Expr::name);
    });
    ASSERT_TRUE(lexer.at_end()) << text;
    ASSERT_EQ(generator.evaluate(read), value) << text;
  }
}

}  // namespace
}  // namespace braze::sym
