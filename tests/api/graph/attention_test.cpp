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

}  // namespace
}  // namespace braze::testing
