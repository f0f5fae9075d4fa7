// Anchored groups on every variant: with the device's libraries, with a mock one, and with none.
#include <set>

#include "api/graph/each_variant.h"
#include "base/format.h"
#include "drivers/cpu/driver.h"
#include "drivers/cpu/memory.h"
#include "graph/text/text.h"

namespace braze::testing {
namespace {

using Counts = std::map<std::string, int>;

Counts check_each_variant(const std::string& text, const Device& device,
                          const device::Target& target, const std::vector<std::int64_t>& sizes,
                          const Memory& memory = {}) {
  const graph::Graph graph = graph::parse_graph("braze graph 1 dim m " + text);
  EachVariant variants(graph, device, EachVariant::planner_for(target));
  for (const std::int64_t size : sizes) {
    EXPECT_EQ(variants.fault_in(inputs_for(graph, size), memory), "") << text << " at " << size;
  }
  return variants.variants_run();
}

bool any_starts_with(const Counts& run, std::string_view start) {
  return std::ranges::any_of(run, [&](const auto& each) { return each.first.starts_with(start); });
}

std::string layer(DType type) {
  return format(R"(input x: {0}[m, 24] input w: {0}[24, 40] input b: {0}[40] input r: {0}[m, 40]
                   output y = gelu(matmul(x, w) + b) + r)",
                type);
}

/// Different numbers, so that it stays a constant.
std::string constant(int rows, int columns) {
  std::vector<int> values(static_cast<std::size_t>(rows) * columns);
  std::ranges::generate(values, [i = rows]() mutable { return ++i * 5 % 7 - 3; });
  return format("constant(f32[{}, {}], [{}])", rows, columns, join(values));
}

TEST_P(Programs, AnchoredMatmulBiasGeluAndResidualAreRightInEachVariant) {
  for (const DType type : {f32, f16}) {
    const Counts run = check_each_variant(layer(type), device(), target(), {37});
    EXPECT_TRUE(any_starts_with(run, target().is_cpu() ? "unpacked weights" : "general"));
  }

  if (target().libraries.empty()) {
    const std::string text = "braze graph 1 dim m " + layer(f32);
    const Program program = compile(Graph::from_text(text), device());
    run(program, inputs_for(graph::parse_graph(text), 37));
    EXPECT_EQ(program.kernel_count(), 1);
  }
}

TEST_P(Programs, AnchoredLongSumsMayWriteOverTheirResidual) {
  check_each_variant(
      "input x: f32[m, 2100] input w: f32[2100, 20] input r: f32[m, 20] output y = matmul(x, w) + "
      "r",
      device(), target(), {9}, {.in_place = true});
}

// A device that lacks the matrix instructions runs their schedules by the plain lowering.
TEST_P(Programs, BiasGeluAndResidualFollowEachTilingForTensorCores) {
  if (target().is_cpu()) {
    GTEST_SKIP() << "a CPU has no such schedule";
  }
  device::Target equipped = target();
  equipped.matrix_instructions = device::named_target("sm_80").matrix_instructions;
  equipped.compute_units = 1;
  equipped.libraries.clear();
  const Counts run = check_each_variant(
      R"(input x: bf16[m, 72] input w: bf16[72, 104] input b: bf16[104] input r: bf16[m, 104]
         output y = gelu(matmul(x, w) + b) + r)",
      device(), equipped, {101});
  for (const char* name :
       {"tensor cores 128", "tensor cores 64", "tensor cores 32", "unaligned tensor cores"}) {
    EXPECT_TRUE(any_starts_with(run, name)) << name;
  }
}

TEST_P(Programs, AnchoredGroupsLoadThroughViewsCastsAndScalesAndHaveSeveralOutputs) {
  const std::string text = R"(
      input q: f16[m, 2, 8]  input s: f32[8]  input k: f32[1, 8, 12]  input r: f32[2, m, 1]
      p = matmul(cast(transpose(q, [1, 0, 2]), f32) * s, broadcast_to(k, [2, 8, 12])) + r
      output p  output narrow = cast(tanh(p), f16))";
  check_each_variant(text, device(), target(), {19});
  check_each_variant(text, device(), target(), {5},
                     {.lays = {{"q", Lay::scattered}, {"r", Lay::shifted}}});
}

TEST_P(Programs, AnchoredConvolutionsHaveEpilogues) {
  for (const int groups : {1, 2}) {
    check_each_variant(format(R"(input x: f32[2, m, 8] input k: f32[8, 3, {}] input b: f32[8]
        output y = relu(convolution(x, k, [1], [1], [1], [m], {}) + b) + x)",
                              8 / groups, groups),
                       device(), target(), {13});
  }
}

TEST_P(Programs, AnEpilogueFollowsAMatmulWithNothingToAddUp) {
  check_each_variant(
      "input x: f32[3, m] input w: f32[m, 5] input b: f32[5] output y = matmul(x, w) + b", device(),
      target(), {0});
}

TEST_P(Programs, ConstantsAreJoinedAndPackedWhenAPlanIsLoaded) {
  // Smaller ones would be folded.
  const std::string text = format(
      "input x: f32[m, 3] output y = matmul(x, concatenate([{}, {}], 1)) "
      "output z = -matmul(x, {})",
      constant(3, 2801), constant(3, 2800), constant(3, 70));
  const plan::Plan plan =
      EachVariant::planner_for(target())(graph::parse_graph("braze graph 1 dim m " + text), nullptr)
          .plan;
  EXPECT_EQ(plan.load_steps.size(), target().is_cpu() ? 3 : 1);
  check_each_variant(text, device(), target(), {2});
}

TEST_P(Programs, ChainsOfWorkOnConstantsRunWhenAPlanIsLoaded) {
  const std::string text = format(
      "input x: f32[m, 130] table = softmax({0}) w = matmul(table, {0}) + table "
      "output y = matmul(x, rms_norm(w)) + matmul(tanh(x), w)",
      constant(130, 130));
  const plan::Plan plan =
      EachVariant::planner_for(target())(graph::parse_graph("braze graph 1 dim m " + text), nullptr)
          .plan;
  const auto is_plain = [](const plan::Step& step) { return step.replaces == 0; };
  // Two matmuls, and perhaps the first's operand and a copy of x.
  EXPECT_LE(std::ranges::count_if(plan.steps, is_plain), 4);
  EXPECT_GE(plan.load_steps.size(), 3);
  check_each_variant(text, device(), target(), {2});
}

/// As cuBLASLt does, it adds a bias and runs no epilogue. It declines an odd number of rows.
class BiasingLibrary final : public device::Library {
 public:
  std::string_view name() const override { return "mock"; }

  std::shared_ptr<const Call> prepare(const Operation& operation) override {
    const auto& sizes = std::get<MatmulSizes<std::int64_t>>(operation.sizes);
    return sizes.m % 2 == 0 ? std::make_shared<Biasing>(sizes) : nullptr;
  }

 private:
  /// For one matrix, with neither operand transposed.
  struct Biasing final : Call {
    explicit Biasing(const MatmulSizes<std::int64_t>& sizes) : sizes(sizes) {}

    void run(device::Stream& /*stream*/, const Operands& operands) const override {
      const auto floats = [](device::BufferRef place) {
        return reinterpret_cast<float*>(cpu::address_of(place));
      };
      const float* bias = floats(operands.bias);
      for (std::int64_t i = 0; i < sizes.m * sizes.n; ++i) {
        float sum = bias != nullptr ? bias[i % sizes.n] : 0;
        for (std::int64_t p = 0; p < sizes.k; ++p) {
          sum += floats(operands.first)[i / sizes.n * sizes.k + p] *
                 floats(operands.second)[p * sizes.n + i % sizes.n];
        }
        floats(operands.result)[i] = sum;
      }
    }

    MatmulSizes<std::int64_t> sizes;
  };
};

class MockLibrary : public ::testing::Test {
 protected:
  MockLibrary() {
    Options changed = before_;
    changed.variants = Variants::wait;
    set_options(changed);

    std::unique_ptr<device::Device> cpu = cpu::make_driver()->open(0);
    std::vector<std::unique_ptr<device::Library>> libraries;
    libraries.push_back(std::make_unique<BiasingLibrary>());
    target_ = cpu->target();
    target_.libraries = {{.name = "mock", .matmul_types = {f32}, .adds_bias = true}};
    context_.emplace(std::move(cpu), std::move(libraries));
  }
  ~MockLibrary() override { set_options(before_); }

  Counts check(const std::string& text, std::int64_t rows, const Memory& memory = {}) {
    return check_each_variant(text, Access::device(*context_), target_, {rows}, memory);
  }

  Options before_ = options();
  device::Target target_;
  std::optional<jit::Context> context_;
};

TEST_F(MockLibrary, AddsTheBiasAndLeavesTheRestToAKernel) {
  EXPECT_TRUE(any_starts_with(check(layer(f32), 6), "mock with bias, then"));
  EXPECT_TRUE(any_starts_with(check(layer(f32), 6, {.in_place = true}), "mock with bias, then"));
  EXPECT_FALSE(
      any_starts_with(check(layer(f32), 6, {.lays = {{"b", Lay::scattered}}}), "mock with"));
}

TEST_F(MockLibrary, AddsTheBiasesOfMergedMatmuls) {
  const std::string text =
      format("input x: f32[m, 3] output y = matmul(x, {}) + {} output z = matmul(x, {})",
             constant(3, 8), constant(1, 8), constant(3, 16));
  EXPECT_TRUE(check(text, 4).contains("mock with bias"));
}

TEST_F(MockLibrary, LayersOfAnyWidthShareTheKernelOfTheirFallback) {
  std::set<std::string> sources;
  for (const int width : {8, 19}) {
    const std::string text = format("input x: f32[m, 3] output y = tanh(matmul(x, {}) * {})",
                                    constant(3, width), constant(1, width));
    EXPECT_TRUE(any_starts_with(check(text, 4), "mock, then"));

    const plan::Compiled compiled = EachVariant::planner_for(target_)(
        graph::parse_graph("braze graph 1 dim m " + text), nullptr);
    const int kernel = compiled.plan.steps.back().kernel;
    const auto& variants = compiled.plan.kernels[kernel].variants;
    const auto fallback = std::ranges::find_if(variants, &plan::Variant::is_fallback);
    const plan::Code code =
        compiled.code(kernel, static_cast<int>(fallback - variants.begin())).value();
    sources.insert(code.launches().at(0)->source.text);
  }
  EXPECT_EQ(sources.size(), 1);
}

TEST_F(MockLibrary, GivesWayAtSizesThatItDeclines) {
  EXPECT_TRUE(any_starts_with(check(layer(f32), 7), "unpacked weights"));
}

TEST_F(MockLibrary, GivesWayWhereItIsAbsent) {
  target_.libraries[0].name = "absent";
  const Counts run = check(layer(f32), 6);
  EXPECT_FALSE(any_starts_with(run, "absent"));
  EXPECT_TRUE(any_starts_with(run, "unpacked weights"));
}

}  // namespace
}  // namespace braze::testing
