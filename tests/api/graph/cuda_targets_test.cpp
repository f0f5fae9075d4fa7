// Each family of schedules compiles for NVIDIA GPUs old and new, with no GPU at hand.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "api/graph/graph_access.h"
#include "compiler/compile.h"
#include "drivers/cuda/nvrtc_compiler.h"
#include "graph/text/text.h"
#include "reference/reference.h"
#include "support/attention_graphs.h"
#include "support/skip.h"

namespace braze {
namespace {

Graph every_kind_of_kernel() {
  Graph g;
  const Dim m = g.dim("m");
  const Dim n = g.dim("n");
  const auto matrix = [&](const char* name) { return cast(g.input(name, bf16, {m, n}), f32); };
  const auto output = [&](const char* name, const Value& value) {
    g.output(name, cast(value, bf16));
  };
  const Value w = cast(g.input("w", bf16, {n}), f32);

  output("softmax", softmax(matrix("a")));
  output("gelu", gelu(matrix("b") + w));
  output("transposed", transpose(matrix("c"), {1, 0}));
  const Value dy = matrix("dy");
  output("dx", dy - mean(dy * w, -1, keep_dims));
  output("db", sum(dy, 0));
  return g;
}

class CudaTargets : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    try {
      nvrtc = cuda::make_nvrtc_compiler(target);
    } catch (const Error& error) {
      BRAZE_SKIP_FOR_PACKAGE(error.what());
    }
  }

  const device::Target target = device::named_target(GetParam());
  std::unique_ptr<device::Compiler> nvrtc;
};

TEST_P(CudaTargets, AttentionCompiles) {
  const support::AttentionCase masked = {.size = 64, .masked = "scores + bias"};
  const auto [plan, code, routines, note] =
      compiler::compile(graph::parse_graph(masked.text()), nullptr, target, reference::evaluate);
  // The best variant for long rows, of the one kernel.
  const std::vector<plan::Variant>& variants = plan.kernels.back().variants;
  const auto best = std::ranges::find_if(variants, [](const plan::Variant& variant) {
    return !variant.name.starts_with("attention single rows") &&
           !variant.name.starts_with("attention one row") &&
           !variant.name.starts_with("attention split");
  });
  ASSERT_TRUE(best->name.starts_with("attention"));
  const plan::Code written =
      code(static_cast<int>(plan.kernels.size()) - 1, static_cast<int>(best - variants.begin()))
          .value();
  EXPECT_FALSE(nvrtc->compile(written.launches().back()->source).bytes.empty());
}

TEST_P(CudaTargets, QuantizedMatmulsTakeTheTensorCoresThatThereAre) {
  const auto expect_tensor_cores_from = [&](int capability, const std::string& text) {
    const auto [plan, code, routines, note] = compiler::compile(
        graph::parse_graph("braze graph 1 " + text), nullptr, target, reference::evaluate);
    const device::Source source = code(plan.steps.back().kernel, 0).value().launches()[0]->source;
    EXPECT_EQ(source.text.find(".sync.aligned.m") != std::string::npos,
              target.compute_capability >= capability)
        << text;
    EXPECT_FALSE(nvrtc->compile(source).bytes.empty()) << text;
  };
  const std::string widening = " output y = widening_matmul(a, b, b_transposed)";
  expect_tensor_cores_from(80, "input a: u8[64, 256] input b: i8[64, 256]" + widening);
  expect_tensor_cores_from(89, "input a: f8e4m3[64, 256] input b: f8e5m2[64, 256]" + widening);
  expect_tensor_cores_from(80, R"(input a: bf16[32, 256] input q: u8[64, 128] input s: bf16[64, 8]
      output y = matmul(a, dequantize([q, s], 4, 32, 256), b_transposed))");
}

TEST_P(CudaTargets, EachFamilyCompiles) {
  const auto [plan, code, routines, note] = compiler::compile(
      GraphAccess::finish(every_kind_of_kernel()), nullptr, target, reference::evaluate);

  std::set<std::string> families;
  bool has_clusters = false;
  for (int kernel = 0; kernel < std::ssize(plan.kernels); ++kernel) {
    for (int variant = 0; variant < std::ssize(plan.kernels[kernel].variants); ++variant) {
      const std::string& name = plan.kernels[kernel].variants[variant].name;
      if (!families.insert(name.substr(0, name.rfind(' '))).second) {
        continue;
      }
      const plan::Code written = code(kernel, variant).value_or(plan::Code());
      for (const plan::Code::Launch* launch : written.launches()) {
        EXPECT_FALSE(nvrtc->compile(launch->source).bytes.empty()) << name;
        has_clusters |= launch->cluster > 1;
      }
    }
  }
  EXPECT_EQ(has_clusters, target.compute_capability >= 90);
  for (const char* family : {"staged", "transposed tiles", "both ways", "broken vectors",
                             "ragged shared", "columns split"}) {
    EXPECT_TRUE(families.contains(family)) << family;
  }
}

TEST_P(CudaTargets, ARowWhoseWidthIsAQuotientHasABoundInSharedMemory) {
  const graph::Graph graph = graph::parse_graph(R"(braze graph 1 dim m, n
      input x: f32[n] input v: f32[m, (n / 2 + 1) / 2] output y = v - max(v, [1], keep_dims))");
  const auto [plan, code, routines, note] =
      compiler::compile(graph, nullptr, target, reference::evaluate);
  int shared = 0;
  for (int variant = 0; variant < std::ssize(plan.kernels.at(0).variants); ++variant) {
    if (plan.kernels[0].variants[variant].name.starts_with("aligned shared")) {
      shared += code(0, variant).value().launches()[0]->shared_bytes > 1024 ? 1 : 0;
    }
  }
  EXPECT_GT(shared, 0);
}

INSTANTIATE_TEST_SUITE_P(Nvidia, CudaTargets,
                         ::testing::Values("sm_75", "sm_80", "sm_89", "sm_90", "sm_100"));

}  // namespace
}  // namespace braze
