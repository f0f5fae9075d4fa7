#include <algorithm>
#include <cmath>

#include "api/graph/program_fixture.h"
#include "support/attention_graphs.h"

namespace braze::testing {
namespace {

TEST_P(Programs, AttentionIsRightAtEveryLength) {
  if (!target().is_cpu() && target().compute_capability < 80) {
    GTEST_SKIP() << "attention is one kernel only on a CPU and on NVIDIA's tensor cores";
  }
  std::vector<support::AttentionCase> cases = support::attention_cases();
  if (target().is_cpu()) {
    const std::string causal = "where(column <= row + size(i64[], t - s), scores, -inf)";
    cases.insert(
        cases.end(),
        {{.type = "f32", .size = 64, .masked = "scores + bias"},
         {.type = "f32", .size = 120, .group = 3, .masked = causal},
         {.type = "f32", .masked = "where(keep, scores, -inf)", .weights = "where(p != p, 0, p)"}});
  }
  for (const support::AttentionCase& each : cases) {
    SCOPED_TRACE(each.text());
    const Graph graph = Graph::from_text(each.text());
    const Program program = compile(graph, device());
    // Edges of tiles, keys in pieces, no keys, and enough rows for the larger tile.
    expect_reference_results(
        program, graph,
        {each.shapes(2, 67, 131), each.shapes(1, 1, 1), each.shapes(1, 2, 700),
         each.shapes(2, 3, 0), each.shapes(each.size > 16 ? 1 : target().compute_units, 100, 3)});
    expect_reference_results(program, graph, {each.shapes(2, 5, 70)}, Lay::shifted);
    EXPECT_LE(program.kernel_count(), 3);
  }
}

TEST_P(Programs, AHiddenKeyMayHoldAnythingInF32) {
  const support::AttentionCase masked = {.type = "f32", .masked = "where(keep, scores, -inf)"};
  const std::vector<reference::Sizes> shapes = masked.shapes(1, 1, 2);
  // Each row has the keys and then the values.
  std::vector<double> kv(reference::element_count(shapes[1]), 3);
  std::fill_n(kv.begin(), 2 * masked.size, NAN);
  EXPECT_EQ(
      result(Graph::from_text(masked.text()),
             {{"q", noise(f32, shapes[0])},
              {"kv", reference::Array::from_doubles(f32, shapes[1], kv)},
              {"mask", reference::Array::from_doubles(boolean, shapes[2], std::vector{0.0, 1.0})},
              {"bias", noise(f32, shapes[3])}}),
      std::vector<double>(shapes[0][2], 3));
}

}  // namespace
}  // namespace braze::testing
