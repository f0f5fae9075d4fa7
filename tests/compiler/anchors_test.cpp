// What anchored groups take in on each kind of target, and what their best variants then run.
#include <gtest/gtest.h>

#include "base/format.h"
#include "base/overloaded.h"
#include "compiler/compile.h"
#include "graph/text/text.h"
#include "reference/reference.h"

namespace braze::compiler {
namespace {

plan::Compiled compiled_for(const std::string& target, const std::string& statements) {
  const graph::Graph graph = graph::parse_graph(R"(braze graph 1 dim m
      input x: f32[m, 32]  input r: f32[m, 32]  input w: f32[32, 32]  input b: f32[32]
      )" + statements);
  return compile(graph, nullptr, device::named_target(target), reference::evaluate);
}

std::string describe(const plan::Code& code) {
  return join(code.commands, " + ", [](const auto& command) {
    return match(
        command,
        [](const plan::Code::Launch& launch) {
          return launch.entry.substr(0, launch.entry.find('_'));
        },
        [](const plan::Code::Call& call) {
          return format("library{}", call.buffers.size() > 3 ? " with bias" : "");
        });
  });
}

/// What each step's first variant runs, but for the copies that dense inputs do not need.
std::string commands_for(const std::string& target, const std::string& statements) {
  const auto [plan, code, routines, note] = compiled_for(target, statements);
  std::vector<std::string> steps;
  for (std::size_t i = 0; i < plan.steps.size(); i += 1 + plan.steps[i].replaces) {
    if (!plan.may_share(plan.steps[i])) {
      const plan::Code best = code(plan.steps[i].kernel, 0).value();
      steps.push_back(describe(best) + (best.scratch_bytes.empty() ? "" : " through scratch"));
    }
  }
  return join(steps, "; ");
}

constexpr const char* whole_layer = "output y = gelu(matmul(x, w) + b) + r";

TEST(Anchors, AMatmulTakesInBiasGeluAndResidual) {
  EXPECT_EQ(commands_for("opencl", whole_layer), "matmul");
  EXPECT_EQ(commands_for("x86-64-v3", whole_layer), "matmul");
}

TEST(Anchors, AVendorsLibraryComesFirstAndTheGeneratedKernelLast) {
  const auto [plan, code, routines, note] =
      compiled_for("sm_80", "output y = gelu(matmul(x, w) + b)");
  const int kernel = plan.steps.back().kernel;
  const int last = static_cast<int>(plan.kernels[kernel].variants.size()) - 1;
  EXPECT_EQ(describe(code(kernel, 0).value()), "library with bias + pointwise");
  EXPECT_TRUE(code(kernel, 0).value().scratch_bytes.empty());
  EXPECT_EQ(describe(code(kernel, last).value()), "matmul");
}

TEST(Anchors, AResidualStaysInTheLayerNormThatReadsIt) {
  const std::string layer = "output y = layer_norm(matmul(x, w) + b + r)";
  EXPECT_EQ(commands_for("sm_80", layer), "library with bias; rows");
  EXPECT_EQ(commands_for("x86-64-v3", layer), "matmul; rows");
}

TEST(Anchors, ALibraryAddsABiasOfSixteenBitsWithNoKernel) {
  EXPECT_EQ(commands_for("sm_80", R"(input u: f16[2, m, 32] input v: f16[32, 32] input c: f16[32]
                                     output y = matmul(u, v) + c)"),
            "library with bias");
}

TEST(Anchors, EpiloguesThatShareALaunchKeepItBesideALibrary) {
  const std::string two = R"(p = matmul(x, w) q = matmul(r, w) s = matmul(reshape(b, [1, 32]), w)
                             output y = p * s output z = q * s)";
  EXPECT_EQ(commands_for("sm_80", two), "library; library; library; horizontal");
  EXPECT_EQ(commands_for("opencl", two), "matmul; matmul; matmul");
}

TEST(Anchors, AnInputCanStillBeUpdatedInPlaceBesideALibrary) {
  const auto [plan, code, routines, note] = compiled_for("sm_80", "output y = r + matmul(x, w)");
  EXPECT_TRUE(plan.outputs[0].may_replace[1]);
  EXPECT_FALSE(compiled_for("sm_80", "output y = x + matmul(x, w)").plan.outputs[0].may_replace[0]);
}

TEST(Anchors, OnlyAGeneratedKernelLoadsItsOperandsThroughFormulas) {
  const std::string scaled = "output y = matmul(x * b, w)";
  EXPECT_EQ(commands_for("opencl", scaled), "matmul");
  EXPECT_EQ(commands_for("sm_80", scaled), "pointwise; library");
  EXPECT_EQ(commands_for("opencl", "output y = matmul(exp(x), w)"), "pointwise; matmul");
}

TEST(Anchors, AResultThatIsRearrangedOrHasTwoReadersIsStored) {
  EXPECT_EQ(commands_for("opencl", "p = matmul(x, w) output y = transpose(p, [1, 0])"),
            "matmul; transpose");
  EXPECT_EQ(commands_for("opencl", "output p = matmul(x, w) output y = -p"), "matmul; pointwise");
}

TEST(Anchors, AConvolutionTakesInBiasReluAndResidual) {
  const std::string block = R"(input u: f32[m, 9, 32] input k: f32[32, 3, 32]
      output y = relu(convolution(u, k, [1], [1], [1], [9]) + b) + u)";
  EXPECT_EQ(commands_for("x86-64-v3", block), "convolution through scratch");
  EXPECT_EQ(commands_for("sm_80", block), "library + pointwise");
  EXPECT_EQ(commands_for("opencl", block), "convolution");
}

}  // namespace
}  // namespace braze::compiler
