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
      symbols.push_back(symbol(name));
      values.push_back(pick(4) == 0 ? 8 * pick(4) : pick(12));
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
  }
}

TEST(Text, ReadsBackWithTheSameValue) {
  for (unsigned seed = 0; seed < seeds / 4; ++seed) {
    Generator generator(seed);
    const auto [expr, value] = generator.number(3);
    const std::string text = to_string(expr);

    Lexer lexer(text, "test");
    const Expr read = parse_expr(lexer, [](const std::string& name) { return symbol(name); });
    ASSERT_TRUE(lexer.at_end()) << text;
    ASSERT_EQ(generator.evaluate(read), value) << text;
  }
}

}  // namespace
}  // namespace braze::sym
