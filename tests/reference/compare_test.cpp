#include "reference/compare.h"

#include <cmath>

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

TEST(Compare, HoldsAnInfinityTimesAGivenZeroToNan) {
  const std::string factors = "x = constant(f32[1, 2], [0, inf])\n";
  for (const char* product : {"matmul(x, constant(f32[2, 1], [inf, 1]))", "prod(x, 1)"}) {
    EXPECT_EQ(undecided(factors + "output y = " + product), std::vector{false}) << product;
  }
}

}  // namespace
}  // namespace braze::reference
