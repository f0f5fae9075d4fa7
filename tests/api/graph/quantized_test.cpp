// Widening contractions, packed weights, 8-bit floats and bitcasts, in every variant.
#include "api/graph/each_variant.h"
#include "base/format.h"
#include "graph/text/text.h"

namespace braze::testing {
namespace {

/// With `m` at each of the sizes.
void check_each_variant(const std::string& text, const Device& device, const device::Target& target,
                        const std::vector<std::int64_t>& sizes) {
  const graph::Graph graph = graph::parse_graph("braze graph 1 dim m " + text);
  EXPECT_EQ(to_text(graph::parse_graph(to_text(graph))), to_text(graph));

  EachVariant variants(graph, device, EachVariant::planner_for(target));
  for (const std::int64_t size : sizes) {
    EXPECT_EQ(variants.fault_in(inputs_for(graph, size)), "") << text << " at " << size;
  }
}

TEST_P(Programs, QuantizedBytesOfEitherSignGiveExactSums) {
  const std::vector<std::pair<DType, DType>> mixes = {{u8, i8}, {i8, u8}, {u8, u8}, {i8, i8}};
  for (const auto& [a, b] : std::span(mixes).first(is_thinned(GetParam()) ? 1 : 4)) {
    check_each_variant(format(R"(input a: {0}[m, 80] input b: {1}[24, 80] input x: {0}[1, m, 16]
                                 input w: {1}[8, 3, 16]
                                 output y = widening_matmul(a, b, b_transposed) - 7
                                 output z = widening_convolution(x, w, [1], [1], [1], [m]))",
                              a, b),
                       device(), target(), {37});
  }
}

TEST_P(Programs, QuantizedFloatsAreCastMovedAndMultiplied) {
  check_each_variant(R"(input x: f32[m, 32] input w: f8e5m2[16, 32]
                        output a = cast(x * 300, f8e4m3)
                        output bits = bitcast(concatenate([w, w]), u8)
                        output y = widening_matmul(cast(x, f8e4m3), w, b_transposed))",
                     device(), target(), {19});
}

TEST_P(Programs, QuantizedWeightsAreDecodedByTheMatmulThatReadsThem) {
  const std::vector<std::string> layers = {
      R"(input a: f16[m, 128] input codes: u8[24, 64] input scales: f16[24, 4] input zeros: u8[24, 4]
         output y = matmul(a, dequantize([codes, scales, zeros], 4, 32, 128), b_transposed))",
      R"(input a: f32[m, 128] input codes: u8[24, 64] input scales: f32[24, 4]
         w = dequantize([codes, scales], 4, 32, 128)
         output y = relu(matmul(a, w, b_transposed, allows_int8)) output row = narrow(w, 0, 3, 1))",
      R"(input a: f32[m, 27] input codes: u8[5, 8] input scales: f32[5, 2]
         w = dequantize([codes, scales], 2, 16, 27, [-1, 0.25, 0, 3])
         output y = matmul(a, transpose(w, [1, 0])))",
      R"(input a: bf16[m, 32] input codes: u8[9, 32] input scales: bf16[9, 2] input zeros: bf16[9, 2]
         output y = matmul(a, dequantize([codes, scales, zeros], 8, 16, 32), b_transposed))"};
  for (const std::string& layer : std::span(layers).first(is_thinned(GetParam()) ? 1 : 4)) {
    check_each_variant(layer, device(), target(), {1, 21});
  }
}

}  // namespace
}  // namespace braze::testing
