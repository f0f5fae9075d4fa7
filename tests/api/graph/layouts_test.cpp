// Programs whose short or odd axes would cut vectors apart.
#include "api/graph/each_variant.h"
#include "graph/text/text.h"

namespace braze::testing {
namespace {

class Layouts {
 public:
  Layouts(const std::string& text, const Device& device, const device::Target& target)
      : graph_(graph::parse_graph("braze graph 1 " + text)),
        target_(target),
        planner_(EachVariant::planner_for(target)),
        variants_(graph_, device, planner_) {}

  /// With every dimension at `size`.
  std::string fault_at(std::int64_t size) { return variants_.fault_in(inputs_for(graph_, size)); }
  std::size_t steps() const { return planner_(graph_, nullptr).plan.steps.size(); }

  /// On a CPU, it does not matter.
  bool has_run_on_a_gpu(const std::string& family) const {
    return target_.is_cpu() || std::ranges::any_of(variants_.variants_run(), [&](const auto& run) {
             return run.first.starts_with(family);
           });
  }

 private:
  graph::Graph graph_;
  device::Target target_;
  EachVariant::Planner planner_;
  EachVariant variants_;
};

TEST_P(Programs, StackedPartsShareTheirWorkAndTheirStores) {
  Layouts outer(R"(dim n input m: f32[n, 9] input p: f32[n, 3]
      q = exp(p) x = narrow(q, 1, 0, 1) y = narrow(q, 1, 1, 1) z = narrow(q, 1, 2, 1)
      output r = m + concatenate([x * x, x * y, x * z, y * x, y * y, y * z, z * x, z * y, z * z], 1))",
                device(), target());
  EXPECT_EQ(outer.steps(), 1);
  EXPECT_EQ(outer.fault_at(1030), "");
  EXPECT_TRUE(outer.has_run_on_a_gpu("unrolled staged vectors"));
}

TEST_P(Programs, TheHalvesOfAGateAreNotStored) {
  Layouts gate(R"(dim n input x: f32[n, 2 * 37] h = tanh(exp(x) + sin(x))
      output y = narrow(h, 1, 0, 37) * narrow(h, 1, 37, 37))",
               device(), target());
  EXPECT_EQ(gate.steps(), 1);
  EXPECT_EQ(gate.fault_at(5), "");
}

TEST_P(Programs, DistancesAreNotStoredToFindTheLeast) {
  const Graph graph = Graph::from_text(R"(braze graph 1 dim m, n
      input a: f32[m, 1, 3] input b: f32[n, 3] d = a - b output y = min(sum(d * d, 2), 1))");
  const Program program = compile(graph, device());
  expect_reference_results(program, graph, {{{37, 1, 3}, {1001, 3}}});
  EXPECT_EQ(program.kernel_count(), 1);
}

TEST_P(Programs, PartsThatStayInPlaceShareOneRead) {
  Layouts head(R"(input x: f16[3, 21, 35] s = sigmoid(transpose(x, [0, 2, 1]))
      output y = concatenate([narrow(s, 2, 0, 2) * 2, -narrow(s, 2, 2, 2), narrow(s, 2, 4, 17)], 2))",
               device(), target());
  EXPECT_EQ(head.fault_at(1), "");
  EXPECT_TRUE(head.has_run_on_a_gpu("transposed tiles"));
}

TEST_P(Programs, AVectorMayMeetTheWeightsOfTwoChannels) {
  const std::string inputs = "input x: f16[2, 5, 43] input w: f16[5, 1] ";
  Layouts scaled(inputs + "output y = x * exp(w)", device(), target());
  EXPECT_EQ(scaled.fault_at(1), "");

  const Graph norm = Graph::from_text(
      "braze graph 1 dim n input x: f16[3, 5, n] input w: f16[5, 1] "
      "output y = (x - max(x, [1, 2], keep_dims)) * w");
  check(norm, {{{3, 5, 43}, {5, 1}}, {{3, 5, 9}, {5, 1}}, {{3, 5, 7}, {5, 1}}});
  const Graph large = Graph::from_text(
      "braze graph 1 input x: f16[3, 101, 53] input w: f16[101, 1] "
      "output y = (x - max(x, [1, 2], keep_dims)) * w");
  check(large, {{{3, 101, 53}, {101, 1}}});
}

TEST_P(Programs, AChannelIsReducedOverPlanesOfAnySize) {
  const Graph graph = Graph::from_text(
      "braze graph 1 dim b, n input x: f16[b, 3, n] output y = x - max(x, [0, 2], keep_dims)");
  check(graph, {{{10, 3, 49}}, {{5, 3, 196}}, {{200, 3, 49}}});
}

TEST_P(Programs, GroupsOfAFewChannelsAreReducedOverThePixelsFirst) {
  if (!target().is_cpu()) {
    GTEST_SKIP() << "no hardware that does so for small tensors";
  }
  Layouts norm(R"(dim n input x: f32[2, n, 4, 10] d = x - mean(x, [1, 3], keep_dims)
      squares = sum(d * d, [1, 3], keep_dims) output y = d * rsqrt(squares) output z = squares)",
               device(), target());
  EXPECT_EQ(norm.steps(), 3);
  for (const int pixels : {0, 1, 301}) {
    EXPECT_EQ(norm.fault_at(pixels), "") << pixels;
  }
}

}  // namespace
}  // namespace braze::testing
