#include "fusion/precision.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "graph/passes/rewrites.h"
#include "graph/text/text.h"

namespace braze::fusion {
namespace {

bool approximates_its_quotient(const std::string& type, const std::string& y) {
  const graph::Graph graph = graph::specialize(
      graph::parse_graph("braze graph 1 input x: " + type + "[4] output y = " + y), nullptr);
  const auto quotient = std::ranges::find_if(
      graph.nodes, [](const graph::Node& node) { return node.scalar_op() == ScalarOp::div; });
  return decide_precisions(graph, std::vector<bool>(graph.nodes.size()))
      .at(quotient - graph.nodes.begin())
      .is_approximate;
}

TEST(Precision, AQuotientStaysExactOnlyWhereASumCouldCancelIt) {
  EXPECT_TRUE(approximates_its_quotient("f16", "x * (erf(x / 1.414) + 1)"));
  EXPECT_FALSE(approximates_its_quotient("f16", "erf(x / 1.414 - 1)"));
  EXPECT_FALSE(approximates_its_quotient("f32", "erf(x / 1.414)"));
}

}  // namespace
}  // namespace braze::fusion
