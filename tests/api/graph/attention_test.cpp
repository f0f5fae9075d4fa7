#include "api/graph/program_fixture.h"
#include "support/attention_graphs.h"

namespace braze::testing {
namespace {

TEST_P(Programs, AttentionIsRightAtEveryLength) {
  if (target().compute_capability < 80) {
    GTEST_SKIP() << "attention is one kernel only on NVIDIA's tensor cores";
  }
  for (const support::AttentionCase& each : support::attention_cases()) {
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
