#include <algorithm>
#include <cmath>

#include "api/graph/each_variant.h"
#include "graph/text.h"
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

TEST_P(Programs, AttentionIsRightWithWarpsThatMultiplyAlone) {
  if (target().compute_capability != 90) {
    GTEST_SKIP() << "only Hopper has a second way";
  }
  device::Target older = device::named_target("sm_80");
  older.compute_units = 2;
  for (const support::AttentionCase& each : support::attention_cases()) {
    const graph::Graph graph = graph::parse_graph(each.text());
    const std::vector<reference::Sizes> shapes = each.shapes(2, 120, 131);
    reference::Arrays inputs;
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      inputs[graph.inputs[i].name] = noise(graph[graph.inputs[i].node].type, shapes[i]);
    }
    EXPECT_EQ(EachVariant(graph, device(), EachVariant::planner_for(older)).fault_in(inputs), "")
        << each.text();
  }
}

TEST_P(Programs, AHiddenKeyMayHoldAnything) {
  for (const DType type : {f32, f16}) {
    const support::AttentionCase masked = {.type = format("{}", type),
                                           .masked = "where(keep, scores, -inf)"};
    const std::vector<reference::Sizes> shapes = masked.shapes(1, 1, 2);
    // Each row has the keys and then the values.
    std::vector<double> kv(reference::element_count(shapes[1]), 3);
    std::fill_n(kv.begin(), 2 * masked.size, NAN);
    EXPECT_EQ(
        result(Graph::from_text(masked.text()),
               {{"q", noise(type, shapes[0])},
                {"kv", reference::Array::from_doubles(type, shapes[1], kv)},
                {"mask", reference::Array::from_doubles(boolean, shapes[2], std::vector{0.0, 1.0})},
                {"bias", noise(type, shapes[3])}}),
        std::vector<double>(shapes[0][2], 3));
  }
}

}  // namespace
}  // namespace braze::testing
