#include "symbolic/expr.h"

#include <gtest/gtest.h>

#include "braze/error.h"
#include "symbolic/facts.h"
#include "symbolic/parse.h"
#include "symbolic/requirement.h"

namespace braze::sym {
namespace {

Expr parse(const std::string& text) {
  Lexer lexer(text, "test");
  Expr expr = parse_expr(lexer, [](const std::string& name) { return symbol(name); });
  EXPECT_TRUE(lexer.at_end()) << text;
  return expr;
}

struct Case {
  const char* facts;
  const char* before;
  const char* after;
};

TEST(Simplifier, ReachesTheSimplestForm) {
  const std::vector<Case> cases = {
      {"1", "n*(m + 1) - n", "m*n"},
      {"1", "(8*n + 3) / 4", "2*n"},
      {"1", "(8*n + 11) % 8", "3"},
      {"1", "i / n * n + i % n", "i"},
      {"1", "i / m / n * m * n + i / m % n * m + i % m", "i"},
      {"1", "i / (p + q) * (p + q) + i % (p + q)", "i"},
      {"1", "i % 32 % 8", "i % 8"},
      {"1", "min(n, n + 1)", "n"},
      {"1", "min(min(n, 512), 256)", "min(n, 256)"},
      {"1", "min(n, 9223372036854775807)", "n"},
      {"1", "max(n, -9223372036854775808)", "n"},
      {"1", "min(n, 512) == n", "n <= 512"},
      {"1", "2*n == 2*m + 1", "0"},
      {"1", "2*n <= 9", "n <= 4"},
      {"1", "select(n == 1, 1, n)", "n"},
      {"1", "!(i < n && n % 2 == 0)", "n % 2 != 0 || n <= i"},
      {"j < n", "(i*n + j) / n", "i"},
      {"j < n", "(i*n + j) % n", "j"},
      {"j < p + q", "(i*(p + q) + j) / (p + q)", "i"},
      {"j < n && 0 < k", "(i*n + j) / (n*k)", "i / k"},
      {"j < 8", "(8*i + j) % 32", "j + 8*(i % 4)"},
      {"i < m && j < n", "i*n + j < m*n", "1"},
      {"i < m*n", "i / n < m", "1"},
      {"n % 8 == 0", "(n + 7) / 8 * 8", "n"},
      {"n % 8 == 0", "(m*n + 8*i) % 4", "0"},
      {"n <= 256", "min(n, 256)", "n"},
      {"m == n", "select(m == 1, n, m) - n", "0"},
      {"k == m*n && m == 2", "k - 2*n", "0"},
      {"n <= 100 && m == n", "m <= 100 && n <= 100", "1"},
      {"n != 0", "select(n == 0, m, n)", "n"},
      {"n != 1", "select(n == 1, m, n)", "n"},
      {"m*n != 0", "m*n / m", "n"},
  };
  for (const Case& c : cases) {
    EXPECT_EQ(to_string(Facts(parse(c.facts)).simplify(parse(c.before))), c.after)
        << c.before << " where " << c.facts;
  }
}

TEST(Bounds, FollowFromTheFacts) {
  const std::vector<std::tuple<const char*, const char*, Interval>> cases = {
      {"1", "min(n, 256)", {0, 256}},          {"1", "n", non_negative},
      {"n <= 1000", "(n + 31) / 32", {0, 32}}, {"i < n && n <= 64", "i + 1", {1, 64}},
      {"i < n", "min(n, i + 4) - i", {1, 4}},  {"m*n <= 4096", "2*m*n", {0, 8192}},
      {"max(m, n) <= 7", "m + n", {0, 14}},
  };
  for (const auto& [facts, expr, expected] : cases) {
    const Interval found = Facts(parse(facts)).bounds(parse(expr));
    EXPECT_EQ(found.lower, expected.lower) << expr;
    EXPECT_EQ(found.upper, expected.upper) << expr;
  }
}

TEST(Expr, UsesWhatASymbolDeclares) {
  const Expr n = symbol("n", {8, 64}, 8);
  EXPECT_TRUE(n % 4 == 0);
  EXPECT_TRUE(n / 8 * 8 == n);
  EXPECT_TRUE(min(n, 64) == n);
}

TEST(Expr, DividesExactlyOnlyWhereItCan) {
  EXPECT_TRUE(exact_quotient(parse("6*m*n + 3*n"), parse("3*n")) == parse("2*m + 1"));
  EXPECT_TRUE(exact_quotient(parse("b*(p + q)*64"), parse("p + q")) == parse("64*b"));
  EXPECT_FALSE(exact_quotient(parse("m*n + 1"), parse("n")));
}

TEST(Expr, OverflowIsAnError) {
  EXPECT_THROW(Expr(INT64_MAX) + 1, Error);
  EXPECT_THROW(symbol("n") * (INT64_MAX / 2) * 4, Error);
}

TEST(Text, QuotesNamesThatAreNotWords) {
  const Expr odd = symbol("past + \"1\"\n");
  EXPECT_TRUE(parse(to_string(odd * 2)) == odd * 2);
}

TEST(Text, RefusesDeepNesting) {
  EXPECT_THROW(parse(std::string(100000, '(')), Error);
}

TEST(Requirement, NamesTheShapesOfTheCall) {
  const Expr n = symbol("n");
  const Requirement requirement{equal(n, 2), "cannot add {} and {}", {{n, 4}, {2, 4}}};
  EXPECT_EQ(explain(requirement, {{n, 3}}), "cannot add [3, 4] and [2, 4]");
}

}  // namespace
}  // namespace braze::sym
