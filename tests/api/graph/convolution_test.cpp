#include <cmath>

#include "api/graph/program_fixture.h"
#include "base/format.h"

namespace braze::testing {
namespace {

Graph convolution_of(DType type, const std::string& x, const std::string& weights,
                     const std::string& window) {
  return Graph::from_text(
      format("braze graph 1 dim n, h, w input x: {0}[{1}] input k: {0}[{2}] output y = "
             "convolution(x, k, {3})",
             type, x, weights, window));
}

// No library takes integers, so those reach the generated kernel on every device.
TEST_P(Programs, ImagesAreConvolvedAtEverySize) {
  for (const DType type : {f32, f16, i32}) {
    SCOPED_TRACE(format("{}", type));
    check(convolution_of(type, "n, h, w, 8", "24, 3, 3, 8", "[1, 1], [1, 1], [1, 1], [h, w]"),
          {{{2, 9, 7, 8}, {24, 3, 3, 8}},
           {{1, 1, 1, 8}, {24, 3, 3, 8}},
           {{0, 4, 4, 8}, {24, 3, 3, 8}}});
  }
}

TEST_P(Programs, ConvolutionsHaveStridesDilationsGroupsAndUnevenPadding) {
  for (const DType type : {f32, i32}) {
    check(convolution_of(type, "n, h, w, 6", "4, 3, 2, 3", "[2, 1], [1, 3], [0, 4], [h / 2, w], 2"),
          {{{2, 9, 5, 6}, {4, 3, 2, 3}}, {{1, 4, 11, 6}, {4, 3, 2, 3}}});
    check(convolution_of(type, "n, h, 3", "5, 4, 3", "[3], [1], [-1], [h]"),
          {{{2, 10, 3}, {5, 4, 3}}});
    check(convolution_of(type, "n, h, w, 4, 2", "3, 3, 1, 2, 2",
                         "[1, 1, 2], [1, 1, 1], [1, 0, 0], [h, w, 2]"),
          {{{2, 3, 5, 4, 2}, {3, 3, 1, 2, 2}}});
  }
}

TEST_P(Programs, TransposedConvolutionsSpreadEachPixel) {
  for (const DType type : {f32, i32}) {
    check(convolution_of(type, "n, h, w, 6", "6, 3, 4, 5",
                         "[2, 2], [1, 1], [1, 1], [2 * h, 2 * w], 2, transposed"),
          {{{2, 3, 4, 6}, {6, 3, 4, 5}}, {{1, 1, 1, 6}, {6, 3, 4, 5}}});
  }
}

TEST_P(Programs, ANanStaysInItsOwnImage) {
  const auto array = [](const reference::Sizes& shape, const std::vector<double>& values) {
    return reference::Array::from_doubles(bf16, shape, values);
  };
  const std::vector<double> y = result(
      convolution_of(bf16, "n, h, h", "1, 2, h", "[1], [1], [0], [h]"),
      {{"x", array({2, 2, 2}, {NAN, 0, 0, 0, 1, 2, 3, 4})}, {"k", array({1, 2, 2}, {1, 1, 2, 2})}});
  EXPECT_TRUE(std::isnan(y[0]));
  EXPECT_EQ(std::vector(y.begin() + 1, y.end()), std::vector<double>({0, 17, 7}));
}

TEST_P(Programs, AConvolutionReadsInputsHoweverTheyLie) {
  for (const Lay lay : {Lay::shifted, Lay::scattered}) {
    check(convolution_of(f32, "n, h, 4", "4, 3, 4", "[1], [1], [1], [h]"), {{{2, 9, 4}, {4, 3, 4}}},
          lay);
  }
}

}  // namespace
}  // namespace braze::testing
