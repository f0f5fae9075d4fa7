// The tools that other tests trust: the generator of programs, and the shrinker.
#include <set>

#include "base/dtype.h"
#include "graph/helpers.h"
#include "support/cases.h"
#include "support/random_control_flow.h"
#include "support/random_graph.h"
#include "support/shrink.h"

namespace braze::graph {
namespace {

TEST(RandomPrograms, HaveEveryOperationTypeAndRank) {
  std::set<std::size_t> operations;
  std::set<ScalarOp> pointwise;
  std::set<DType> types;
  std::set<std::size_t> ranks;
  for (int seed = 0; seed < 300; ++seed) {
    for (const Node& node : parse_graph(support::random_control_flow(seed % 30)).nodes) {
      operations.insert(node.operation.index());
    }
    const support::RandomProgram program(seed);
    for (const Node& node : program.graph().nodes) {
      operations.insert(node.operation.index());
      types.insert(node.type);
      ranks.insert(node.shape.size());
      if (const auto* each = node.as<Pointwise>()) {
        pointwise.insert(each->op);
      }
    }
  }
  // No builder makes an Attention, and a Custom is the user's. Dequantize, bitcast and the
  // 8-bit floats are in quantized_test.cpp.
  EXPECT_EQ(operations.size(), std::variant_size_v<Operation> - 3);
  EXPECT_EQ(pointwise.size(), scalar_ops.size() - 1);
  EXPECT_EQ(types.size(), all_dtypes.size() - 2);
  EXPECT_EQ(ranks.size(), max_rank + 1);
}

/// Whether a device would be wrong that takes cummax for cummin along axes of more than 4 elements.
bool shows_the_planted_fault(const support::Example& example) {
  const Sample sizes = reference::bind_sizes(example.graph.inputs, example.inputs);
  Graph faulty = example.graph;
  for (Node& node : faulty.nodes) {
    auto* scan = std::get_if<Scan>(&node.operation);
    if (scan != nullptr && scan->op == ScalarOp::min &&
        substitute(node.shape[scan->axis], sizes).value() > 4) {
      scan->op = ScalarOp::max;
    }
  }
  const reference::Arrays outputs = reference::run(faulty, example.inputs);
  return !reference::explain_mismatch(example.graph, example.inputs, outputs).empty();
}

TEST(Shrink, LeavesOnlyTheOperationAndTheSizesAtFault) {
  const Graph graph = parse(R"(dim m, n
      input x: f32[m, n] input b: f32[n] input t: f32[n, m]
      output sums = sum(x, 0)
      output y = softmax(cummin(x * 2 + b, 1) - transpose(t, [1, 0])))");
  const support::Example example{
      graph, {{"x", counting({7, 100})}, {"b", counting({100})}, {"t", counting({100, 7})}}};
  EXPECT_EQ(to_string(support::shrink(example, shows_the_planted_fault)),
            "braze graph 1\ndim m\ndim n\ninput v: f32[m, n]\n$0 = cummin(v, 1)  # f32[m, n]\n"
            "output y = $0\n# v: [1, 5] = 0, 3, 6, 9, 12\n");
}

TEST(Shrink, FindsAPlantedFaultInRandomPrograms) {
  for (int seed = 0, found = 0; found < support::cases(5); ++seed) {
    ASSERT_LT(seed, 1000);
    const support::RandomProgram program(seed, {.steps = 15, .max_elements = 3000});
    const support::Example example{program.graph(), program.inputs(0)};
    if (count_nodes<Scan>(example.graph) != 0 && shows_the_planted_fault(example)) {
      const support::Example small = support::shrink(example, shows_the_planted_fault);
      const Graph reread = parse_graph(to_string(small));
      EXPECT_TRUE(shows_the_planted_fault({reread, small.inputs}));
      EXPECT_EQ(reread.nodes.size() - reread.inputs.size(), 1) << to_string(small);
      ++found;
    }
  }
}

}  // namespace
}  // namespace braze::graph
