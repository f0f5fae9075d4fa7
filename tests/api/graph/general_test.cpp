// The general variants, which serve any call while a better one compiles.
#include "api/graph/graph_access.h"
#include "api/graph/program_fixture.h"
#include "api/graph/program_state.h"
#include "braze/stats.h"

namespace braze::testing {
namespace {

/// With all other variants struck out.
Program general_program(const Graph& graph, const Device& device, const device::Target& target) {
  const auto source = model::source_of(GraphAccess::finish(graph));
  model::Plans plans = likely_plans(*source, target);
  for (plan::Kernel& kernel : plans.plans.at(0).plan.kernels) {
    for (plan::Variant& variant : std::span(kernel.variants).first(kernel.variants.size() - 1)) {
      variant.condition = 0;
    }
  }
  return make_program(source, device, std::move(plans));
}

Graph over_x(const std::string& statements) {
  return Graph::from_text("braze graph 1 dim a, b, c input x: f32[a, b, c] " + statements);
}

TEST_P(Programs, TheGeneralVariantsAreRightForShortAndLongRows) {
  const std::vector<std::vector<reference::Sizes>> calls = {
      {{1, 1, 1}},    {{700, 1, 3}},  {{3, 2, 70}}, {{2, 9, 37}},   {{1, 11, 3001}},
      {{2, 9001, 3}}, {{1, 3, 9001}}, {{5, 0, 4}},  {{2, 2500, 9}}, {{2, 3, 300}}};
  for (const char* statements : {
           "output y = x * 2",
           "output y = softmax(reshape(x, [a, b * c]))",
           "d = x - mean(x, 1, keep_dims) output y = d * sum(d * d, 1, keep_dims)",
           "t = x - sum(abs(x), [1, 2], keep_dims) output y = sum(abs(t), [1, 2])",
           "output y = cumsum(abs(x), 1)",
           "output y = cumsum(abs(x), 2)",
       }) {
    SCOPED_TRACE(statements);
    const Graph graph = over_x(statements);
    expect_reference_results(general_program(graph, device(), target()), graph, calls,
                             Lay::scattered);
  }
}

TEST_P(Programs, OneGeneralKernelSplitsOnlyLongRows) {
  if (target().is_cpu()) {
    GTEST_SKIP() << "no hardware with blocks of threads";
  }
  const Program program = general_program(over_x("output y = softmax(x)"), device(), target());
  const auto launches = [&](const reference::Sizes& shape) {
    const Stats before = stats();
    run(program, {{"x", noise(f32, shape)}});
    EXPECT_LE(stats().compiles - before.compiles, 1);
    return stats().launches - before.launches;
  };
  EXPECT_EQ(launches({1, 1, 50'000}), 2);
  EXPECT_EQ(launches({100, 100, 5}), 1);
}

}  // namespace
}  // namespace braze::testing
