#include "reference/compare.h"

#include <cmath>
#include <limits>

#include "graph/helpers.h"

namespace braze::reference {
namespace {

/// For each element of the output y, whether any result would pass.
std::vector<bool> undecided(const std::string& body) {
  const Expected expected = expected_outputs(graph::parse(body), {}).at("y");
  std::vector<bool> result(expected.tolerances.size());
  for (std::size_t at = 0; at < result.size(); ++at) {
    result[at] = std::isinf(expected.tolerances[at]);
  }
  return result;
}

// In each row, 7.5 / 6 - 1.25 is 0 only if the quotient is exact.
TEST(Compare, LeavesOpenOnlyAnInfinityTimesAFactorThatMayBeZero) {
  const std::string factors =
      "x = constant(f32[3, 2], [7.5, 1, 1, 7.5, 1, 1]) / 6 - 1.25\n"
      "w = constant(f32[2, 2], [inf, 1, 1, 1])\n"
      "joined = concatenate([x, constant(f32[3, 1], [inf, 1, inf])], 1)\n";
  const std::pair<const char*, std::vector<bool>> cases[] = {
      {"x * constant(f32[2], [inf, 1])", {true, false, false, false, false, false}},
      {"matmul(x, w)", {true, false, false, false, false, false}},
      {"matmul(w, transpose(x, [1, 0]))", {true, false, false, false, false, false}},
      {"prod(joined, 1)", {true, false, false}},
      {"cumprod(joined, 1)", {false, false, true, false, false, false, false, false, false}},
  };
  for (const auto& [product, open] : cases) {
    EXPECT_EQ(undecided(factors + "output y = " + product), open) << product;
  }
}

// In f32 the first element of x is 0, and the second is far from it.
TEST(Compare, LeavesOpenAResultThatJumpsWithinItsOperandsRange) {
  const std::string operands = "x = exp(constant(f32[2], [-200, 0]))\n";
  for (const char* result : {"x == 0", "x + 1 != 1", "cast(x, bool)", "1e-30 / x"}) {
    EXPECT_EQ(undecided(operands + "output y = " + result), (std::vector{true, false})) << result;
  }
}

TEST(Compare, TakesALongSumExactOrAddedInOrder) {
  const graph::Graph graph = graph::parse(R"(
      x = fill(f64[1, 100000], 0.1)  ones = fill(f64[1, 100000, 1], 1)
      output reduced = sum(x, [1])
      output scanned = cumsum(x, 1)
      output scattered = scatter(fill(f64[1, 1], 0), fill(i64[1, 100000], 0), x, 1, sum)
      output product = matmul(x, ones)
      output convolved = convolution(reshape(x, [1, 100000, 1]), ones, [1], [1], [0], [1], 1))");
  const Arrays folded = run(graph, {});
  for (const auto& [name, expected] : expected_outputs(graph, {})) {
    Array y = folded.at(name);
    EXPECT_EQ(expected.values.elements.back().real(), 10000) << name;
    EXPECT_EQ(y.elements.back().real(), 10000.000000018848) << name;
    EXPECT_EQ(explain_difference(expected, y), "") << name;
    y.elements.back() = Element::from_real(10000.00000004);
    EXPECT_NE(explain_difference(expected, y), "") << name;
  }
}

TEST(Compare, ExpectsTheInfinitiesAndZerosOfAPlainSum) {
  constexpr double largest = std::numeric_limits<double>::max();
  const std::vector<double> x = {-0.0, largest, 0x1p969, 0x1p969, largest, 1};
  const Expected expected =
      expected_outputs(graph::parse("input x: f64[6] output y = cumsum(x, 0)"),
                       {{"x", Array::from_doubles(f64, {6}, x)}})
          .at("y");
  const std::vector<double> y = expected.values.to_doubles();
  EXPECT_EQ(y, (std::vector<double>{0, largest, largest, largest, HUGE_VAL, HUGE_VAL}));
  EXPECT_TRUE(std::signbit(y[0]));
}

TEST(Compare, HoldsAnInfinityTimesAGivenZeroToNan) {
  const std::string factors = "x = constant(f32[1, 2], [0, inf])\n";
  for (const char* product : {"matmul(x, constant(f32[2, 1], [inf, 1]))", "prod(x, 1)"}) {
    EXPECT_EQ(undecided(factors + "output y = " + product), std::vector{false}) << product;
  }
}

}  // namespace
}  // namespace braze::reference
