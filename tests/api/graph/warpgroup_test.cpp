// The schedules for warpgroups. A device without tensor maps runs them by the plain lowering.
#include <algorithm>

#include "api/graph/each_variant.h"
#include "base/format.h"
#include "drivers/cuda/nvrtc_compiler.h"
#include "graph/text/text.h"
#include "support/skip.h"

namespace braze::testing {
namespace {

bool is_for_warpgroups(const plan::Variant& variant) {
  return variant.name.find("warpgroups") != std::string::npos ||
         variant.name.find("packed weights") != std::string::npos;
}

class Warpgroups : public Programs {
 protected:
  void SetUp() override {
    Programs::SetUp();
    if (!IsSkipped() && target().is_cpu()) {
      GTEST_SKIP() << "a CPU has no such schedule";
    }
  }

  /// Runs the variants whatever their estimates, with so few units that each takes several tiles.
  /// A software device, which takes seconds for a kernel, runs only the one whose name starts so.
  void check(const std::string& text, std::int64_t size, const std::string& sample) {
    device::Target equipped = target();
    equipped.matrix_instructions = device::named_target("sm_90").matrix_instructions;
    equipped.unit_shared_bytes = std::min<std::int64_t>(equipped.block_shared_bytes, 228 << 10);
    equipped.compute_units = 5;
    equipped.libraries.clear();
    const bool runs_all = equipped.has_tensor_maps || std::getenv("BRAZE_TEST_ALL") != nullptr;

    const auto planner = [=](const graph::Graph& graph, const graph::Sample* call) {
      plan::Compiled compiled = EachVariant::planner_for(equipped)(graph, call);
      for (plan::Kernel& kernel : compiled.plan.kernels) {
        if (std::ranges::any_of(kernel.variants, is_for_warpgroups)) {
          for (plan::Variant& variant : kernel.variants) {
            const bool is_wanted = is_for_warpgroups(variant)
                                       ? runs_all || variant.name.starts_with(sample)
                                       : &variant == &kernel.variants.back();
            const sym::Expr& time = variant.estimated_time;
            variant.condition = both(is_wanted, time == 0 ? 1 : less(0, time));
          }
        }
      }
      return compiled;
    };

    const graph::Graph graph = graph::parse_graph("braze graph 1 dim m " + text);
    EachVariant variants(graph, device(), planner);
    EXPECT_EQ(variants.fault_in(inputs_for(graph, size), {.in_place = true}), "") << text;
    EXPECT_TRUE(std::ranges::any_of(variants.variants_run(), [&](const auto& run) {
      return run.first.starts_with(sample) && run.second > 0;
    })) << text;
  }
};

TEST_P(Warpgroups, MultiplyWithBiasGeluAndResidual) {
  check(R"(input x: bf16[m, 200] input w: bf16[200, 136] input b: bf16[136] input r: bf16[m, 136]
           output y = gelu(matmul(x, w) + b) + r)",
        131, "warpgroups 64x128");
}

TEST_P(Warpgroups, AddTheirOwnOperandAheadOfANorm) {
  check(R"(input x: f16[m, 72] input w: f16[72, 72] input b: f16[72]
           output y = layer_norm(matmul(x, w) + b + x))",
        70, "warpgroups 64x128");
}

TEST_P(Warpgroups, TransposeTheSumsOfFewRows) {
  check(R"(input x: f16[m, 256] input w: f16[256, 72] input b: f16[72]
           output y = relu(matmul(x, w) + b))",
        19, "transposed warpgroups 16x64");
}

TEST_P(Warpgroups, SplitLongSumsOfTransposedOperands) {
  check(R"(input x: f16[m, 40] input w: f16[136, m] input b: f16[136]
           output y = relu(matmul(x, w, a_transposed, b_transposed) + b))",
        808, "split warpgroups 64x128");
}

TEST_P(Warpgroups, ConvolveThroughPaddedAndStridedWindows) {
  check(R"(input x: f16[2, m, 9, 48] input k: f16[24, 3, 2, 48] input b: f16[24]
           output y = relu(convolution(x, k, [2, 1], [1, 2], [1, 1], [(m + 1) / 2, 9], 1) + b))",
        11, "warpgroups 64x128");
}

TEST_P(Warpgroups, ConvolveGroupsThatEndInsideAStep) {
  check(R"(input x: f16[2, m, 7, 72] input k: f16[72, 3, 3, 24]
           output y = convolution(x, k, [2, 1], [1, 1], [1, 1], [(m + 1) / 2, 7], 3))",
        11, "warpgroups 64x128");
}

TEST_P(Warpgroups, SlideTapsOverOneTileOfPixels) {
  check(R"(input x: f16[2, 6, m, 96] input k: f16[48, 2, 3, 48] input r: f16[2, 3, m, 48]
           output y = relu(convolution(x, k, [2, 1], [1, 2], [1, 2], [3, m], 2) + r))",
        29, "sliding warpgroups 128x64");
}

TEST_P(Warpgroups, MultiplyAConcatenationFromItsParts) {
  check(R"(input a: f16[m, 72] input b: f16[m, 128] input w: f16[160, 72]
           parts = concatenate([a, narrow(b, 1, 8, 64), tanh(narrow(b, 1, 104, 24))], 1)
           output y = relu(matmul(parts, w)))",
        131, "warpgroups from strips 64x128");
}

TEST_P(Warpgroups, ConvolveAConcatenationFromItsParts) {
  check(R"(input a: f16[2, 4, m, 96] input b: f16[2, 4, m, 24] input k: f16[48, 2, 3, 96]
           x = concatenate([b, narrow(a, 3, 16, 72)], 3)
           output y = relu(convolution(x, k, [1, 1], [1, 1], [1, 1], [4, m], 1)))",
        19, "sliding warpgroups from strips 128x64");
}

TEST_P(Warpgroups, ConvolveBytesExactly) {
  check(R"(input x: u8[2, m, 9, 96] input k: i8[48, 3, 3, 96]
           output y = widening_convolution(x, k, [2, 1], [1, 1], [1, 1], [(m + 1) / 2, 9]) - 7)",
        5, "warpgroups 64x128");
}

TEST_P(Warpgroups, MultiplyFloatsOfEightBits) {
  check(R"(input x: f8e4m3[m, 400] input w: f8e5m2[136, 400] input s: f32[136]
           output y = cast(widening_matmul(x, w, b_transposed) * s, bf16))",
        37, "warpgroups 64x64");
}

TEST_P(Warpgroups, DecodeWeightsOfFourBits) {
  check(R"(input x: f16[m, 320] input codes: u8[136, 160] input scales: f16[136, 10]
           input b: f16[136] w = dequantize([codes, scales], 4, 32, 320)
           output y = relu(matmul(x, w, b_transposed) + b))",
        19, "packed weights 16x");
}

TEST_P(Warpgroups, DecodeZeroPointsInPartsOfLongSums) {
  check(R"(input x: bf16[m, 2104] input codes: u8[13, 1152] input scales: bf16[13, 9]
           input zeros: u8[13, 9] w = dequantize([codes, scales, zeros], 4, 256, 2104)
           output y = matmul(x, w, b_transposed))",
        3, "split packed weights 16x");
}

TEST_P(Warpgroups, DecodeBytesWhoseScalesAndZeroPointsPassThroughThePipeline) {
  check(R"(input x: f16[m, 504] input codes: u8[72, 512] input scales: f16[72, 16]
           input zeros: u8[72, 16] w = dequantize([codes, scales, zeros], 8, 32, 504)
           output y = matmul(x, w, b_transposed))",
        5, "packed weights 16x");
}

TEST_P(Warpgroups, DecodeCodesThatStandForLevels) {
  check(R"(input x: bf16[m, 512] input codes: u8[40, 128] input scales: bf16[40, 8]
           w = dequantize([codes, scales], 2, 64, 512, [-1, 0.25, 0, 3])
           output y = matmul(x, w, b_transposed))",
        9, "packed weights 16x");
}

TEST_P(Warpgroups, MultiplyF32InThreeProducts) {
  check(R"(input x: f32[m, 324] input w: f32[324, 100] input b: f32[100]
           output y = relu(matmul(x, w) + b))",
        131, "warpgroups 64x64");
}

TEST_P(Warpgroups, SplitFewRowsOfF32AheadAndTheWeightsInRegisters) {
  check(R"(input x: f32[m, 900] input w: f32[900, 260] input b: f32[260]
           output y = relu(matmul(x, w) + b))",
        19, "transposed split warpgroups 32x64");
}

TEST_P(Warpgroups, ConvolveF32InThreeProducts) {
  check(R"(input x: f32[4, m, 15, 40] input k: f32[36, 3, 3, 40]
           output y = convolution(x, k, [1, 1], [1, 1], [1, 1], [m, 15], 1))",
        7, "warpgroups 64x64");
}

TEST_P(Warpgroups, ExpandWeightsWhoseRowsAreNotWholeVectorsFirst) {
  check(R"(input x: f16[m, 72] input codes: u8[40, 20] input scales: f16[40, 5] input b: f16[40]
           w = dequantize([codes, scales], 2, 16, 72, [-1, 0.25, 0, 3])
           output y = relu(matmul(x, w, b_transposed) + b))",
        67, "expanded warpgroups 64x128");
}

TEST_P(Warpgroups, GateOneHalfOfTheResultByTheOther) {
  check(R"(input x: f16[m, 72] input w: f16[72, 176] input b: f16[176] h = matmul(x, w) + b
           output y = silu(narrow(h, 1, 0, 88)) * narrow(h, 1, 88, 88))",
        70, "warpgroups with consumers 64x128");
}

TEST_P(Warpgroups, CombineFourGatesOfWeightsThatRunAlongK) {
  check(R"(input x: bf16[m, 40] input w: bf16[160, 40] input c: f32[m, 40]
           h = cast(matmul(x, w, b_transposed), f32)
           next = sigmoid(narrow(h, 1, 40, 40)) * c + sigmoid(narrow(h, 1, 0, 40)) * narrow(h, 1, 80, 40)
           output y = cast(next * sigmoid(narrow(h, 1, 120, 40)), bf16))",
        19, "warpgroups with consumers 64x128");
}

TEST_P(Warpgroups, RotateHeadsAndKeepTheResultForOthers) {
  check(R"(input x: f16[2, m, 72] input w: f16[72, 160] input c: f16[m, 32] input s: f16[m, 32]
           h = matmul(x, w) output all = h
           q = transpose(narrow(reshape(h, [2, m, 5, 32]), 2, 1, 3), [0, 2, 1, 3])
           output y = q * c + concatenate([-narrow(q, 3, 16, 16), narrow(q, 3, 0, 16)], 3) * s)",
        37, "warpgroups with consumers 64x128");
}

TEST_P(Warpgroups, StoreAConvolutionThroughAShuffleAndACrop) {
  check(R"(input x: f16[2, m, 5, 16] input k: f16[96, 2, 2, 16]
           h = reshape(convolution(x, k, [1, 1], [1, 1], [1, 1], [m, 5], 1), [2, m, 5, 2, 2, 24])
           large = reshape(transpose(h, [0, 1, 3, 2, 4, 5]), [2, 2 * m, 10, 24])
           output y = narrow(large, 2, 1, 8))",
        7, "warpgroups with consumers 64x128");
}

TEST_P(Warpgroups, NormaliseRowsThatFitInATile) {
  check(R"(input x: f16[m, 72] input w: f16[72, 104] input b: f16[104] input r: f16[m, 104]
           output y = layer_norm(matmul(x, w) + b + r) * b)",
        70, "warpgroups with consumers 64x128");
}

TEST_P(Warpgroups, NormaliseRowsThatAClusterShares) {
  if (target().max_cluster_blocks < 4) {
    GTEST_SKIP() << "the device has no clusters";
  }
  for (const int width : {376, 504, 760, 1000}) {
    check(
        format(R"(input x: f16[m, 200] input w: f16[200, {0}] input b: f16[{0}] input r: f16[m, {0}]
                    output y = layer_norm(matmul(x, w) + b + r) * b)",
               width),
        901, "clustered warpgroups");
  }
}

TEST_P(Warpgroups, FindACrossEntropyWithoutStoringItsLogits) {
  check(R"(input x: bf16[m, 40] input w: bf16[301, 40] input labels: i64[m, 1]
           logits = cast(matmul(x, w, b_transposed), f32)
           picked = take_along_axis(log_softmax(logits), where(labels > 0, labels * 67 % 301, 0), 1)
           output y = where(labels > 0, -picked, 0))",
        70, "warpgroups with consumers 64x128");
}

TEST_P(Warpgroups, FindTheNextRangeOfQuantisedActivations) {
  check(R"(input x: u8[m, 48] input w: i8[200, 48] input s: f32[200]
           h = relu(cast(widening_matmul(x, w, b_transposed), f32) * s) - 1
           output y = h output low = min(h, [1]) output high = max(h, [1]))",
        70, "warpgroups with consumers 64x128");
}

TEST_P(Warpgroups, SumTheColumnsOfAGradientForItsBias) {
  check(R"(input dy: bf16[m, 40] input w: bf16[40, 136] input x: bf16[m, 136]
           dx = where(x > 0, matmul(dy, w), 0)
           output further = matmul(dx, w, b_transposed) output bias = sum(cast(dx, f32), [0]))",
        70, "warpgroups with consumers 64x128");
}

TEST_P(Warpgroups, ReduceLongRowsOfF32) {
  check(R"(input x: f32[m, 324] input w: f32[324, 100] output y = logsumexp(matmul(x, w), 1))", 131,
        "warpgroups with consumers 64x64");
}

INSTANTIATE_TEST_SUITE_P(, Warpgroups, Programs::backends(), Programs::name);

TEST(PackedWeights, HaveATileForFewRowsOnEachTargetWithTensorCores) {
  const graph::Graph graph = graph::parse_graph(R"(braze graph 1
      input x: f16[16, 4096] input codes: u8[8192, 2048] input s: f16[8192, 128]
      input z: u8[8192, 128]
      output y = matmul(x, dequantize([codes, s, z], 4, 32, 4096), b_transposed))");
  for (const char* name : {"sm_80", "sm_86", "sm_89", "sm_90"}) {
    const plan::Plan plan =
        EachVariant::planner_for(device::named_target(name))(graph, nullptr).plan;
    EXPECT_TRUE(std::ranges::any_of(plan.kernels, [](const plan::Kernel& kernel) {
      return std::ranges::any_of(kernel.variants, is_for_warpgroups);
    })) << name;
  }
}

plan::Compiled planned_for_hopper(const std::string& text) {
  return EachVariant::planner_for(device::named_target("sm_90"))(
      graph::parse_graph("braze graph 1 dim m " + text), nullptr);
}

TEST(WarpgroupVariants, ReachACrossEntropyPastTheStepForItsLabels) {
  const plan::Plan plan = planned_for_hopper(R"(
      input x: bf16[m, 768] input w: bf16[50257, 768] input labels: i64[m]
      all = log_softmax(cast(matmul(x, w, b_transposed), f32)) counts = not_equal(labels, -100)
      picked = take_along_axis(all, reshape(where(counts, labels, 0), [m, 1]), 1)
      output y = where(counts, -reshape(picked, [m]), 0))")
                              .plan;
  const plan::Step& shortcut = plan.steps.end()[-3];
  EXPECT_EQ(shortcut.replaces, 2);
  EXPECT_TRUE(std::ranges::all_of(plan.kernels[shortcut.kernel].variants, is_for_warpgroups));
}

TEST(WarpgroupVariants, ComeBeforeTheLibraryAndCompile) {
  const plan::Compiled compiled = planned_for_hopper(
      "input x: f16[m, 768] input w: f16[768, 768] output y = gelu(matmul(x, w))");
  const int kernel = compiled.plan.steps.back().kernel;
  const std::vector<plan::Variant>& variants = compiled.plan.kernels[kernel].variants;
  EXPECT_TRUE(std::ranges::is_partitioned(variants, is_for_warpgroups));

  std::unique_ptr<device::Compiler> nvrtc;
  try {
    nvrtc = cuda::make_nvrtc_compiler(device::named_target("sm_90"));
  } catch (const Error& error) {
    BRAZE_SKIP_FOR_PACKAGE(error.what());
  }
  int count = 0;
  for (; is_for_warpgroups(variants[count]); ++count) {
    const plan::Code code = compiled.code(kernel, count).value();
    const device::Source& source = code.launches()[0]->source;
    EXPECT_NE(source.text.find("wgmma.mma_async"), std::string::npos) << variants[count].name;
    EXPECT_FALSE(nvrtc->compile(source).bytes.empty()) << variants[count].name;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace braze::testing
