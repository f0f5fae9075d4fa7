#include "fusion/partition.h"

#include <gtest/gtest.h>

#include "base/format.h"
#include "fusion/copies.h"
#include "fusion/horizontal_fusion.h"
#include "graph/passes/rewrites.h"
#include "graph/text/text.h"

namespace braze::fusion {
namespace {

struct Fused {
  /// Over x and r of [m, n], and w and b of [n].
  explicit Fused(const std::string& statements) {
    const graph::Graph given = graph::parse_graph(R"(braze graph 1
        dim m, n
        input x: f32[m, n]  input r: f32[m, n]  input w: f32[n]  input b: f32[n]
        )" + statements);
    const graph::Graph graph = insert_copies(graph::specialize(given, nullptr));
    const Partition parts =
        fuse_horizontally(graph, partition(graph, device::named_target("opencl")));
    for (const auto& step : parts.steps) {
      ++(!std::get<HorizontalFusion>(step)[0].anchor ? kernels : matmuls);
    }
    for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
      stored_broadcasts +=
          parts.stored[id] && graph.nodes[id].as<graph::Broadcast>() != nullptr ? 1 : 0;
      stored_halves += parts.stored[id] && graph.nodes[id].type == bf16 ? 1 : 0;
    }
  }

  int kernels = 0;
  int matmuls = 0;
  int stored_broadcasts = 0;
  int stored_halves = 0;
};

TEST(Partition, BiasAndGeluAreOneKernel) {
  EXPECT_EQ(Fused("output y = gelu(x + b)").kernels, 1);
}

TEST(Partition, BiasResidualAndLayerNormAreOneKernelWithTwoOutputs) {
  EXPECT_EQ(Fused("output h = x + b + r  output y = layer_norm(h) * w + b").kernels, 1);
}

TEST(Partition, ANormAndTheStatisticsThatItSavesAreOneKernel) {
  for (const int axis : {0, 1}) {
    const std::string statements = format(R"(
        output centre = mean(x, {}, keep_dims)  gaps = x - centre
        output scale = rsqrt(mean(gaps * gaps, {}, keep_dims))
        output y = gaps * scale  output average = centre * 0.1)",
                                          axis, axis);
    EXPECT_EQ(Fused(statements).kernels, 1);
  }
}

TEST(Partition, ABatchNormsGradientsAreOneKernelInAnyOrder) {
  EXPECT_EQ(Fused(R"(output dbias = sum(r, 0, keep_dims)  moment = sum(r * x, 0, keep_dims)
                     scaled = moment * 0.5  inner = (r - x * scaled) - dbias * 0.25
                     output dweight = moment * 3  output dx = inner * w)")
                .kernels,
            1);
}

TEST(Partition, TheExtremesOfRowsBecomeAScaleInOneKernel) {
  EXPECT_EQ(Fused(R"(h = layer_norm(x)  low = min(min(h, 1), 0)  high = max(max(h, 1), 0)
                     output scale = (high - low) / 255  output y = round(h / scale))")
                .kernels,
            3);
}

TEST(Partition, ReductionsBothWaysShareTheirReadOfAnOperand) {
  const std::string statements = R"(dy = tanh(x) * exp(r) + sin(x)
      rows = dy - mean(dy, 1, keep_dims)  output columns = sum(dy, 0)
      output y = sum(rows * rows, 1))";
  EXPECT_EQ(Fused(statements).kernels, 1);
  EXPECT_EQ(Fused("output " + statements).kernels, 2);
}

TEST(Partition, ThePartsOfAConcatenationEachComputeWhatTheyShare) {
  EXPECT_EQ(Fused("mid = x + r  output y = concatenate([mid - 1, mid + 1], 1)").kernels, 1);
}

TEST(Partition, ViewsAndGathersCostNoKernel) {
  EXPECT_EQ(Fused(R"(dim k  input ids: i64[k]
                     output y = softmax(transpose(take(x, ids, 1), [1, 0])))")
                .kernels,
            1);
}

TEST(Partition, AMatmulStandsBetweenKernels) {
  const Fused fused("p = softmax(x)  output y = relu(matmul(p, p, b_transposed))");
  EXPECT_EQ(fused.matmuls, 1);
  EXPECT_EQ(fused.kernels, 2);
}

TEST(Partition, AMatmulWithAFusedEpilogueAddsTheResidualForTheNormAfterIt) {
  const graph::Graph graph = graph::specialize(graph::parse_graph(R"(braze graph 1 dim m
      input x: f16[m, 64]  input w: f16[64, 64]  input b: f16[64]
      output h = matmul(x, w) + b + x  output y = layer_norm(h))"),
                                               nullptr);
  const auto stores_sum = [&](const std::string& target) {
    const Partition parts = partition(graph, device::named_target(target));
    const schedule::Group& first = std::get<HorizontalFusion>(parts.steps[0])[0];
    return first.anchor && first.outputs[0].node == graph.outputs[0].node;
  };
  EXPECT_TRUE(stores_sum("sm_90"));
  EXPECT_FALSE(stores_sum("sm_80"));
}

TEST(Partition, AReductionThatWaitsForOneAcrossItIsAnotherKernel) {
  EXPECT_EQ(Fused("output y = sum(x - mean(x, 0, keep_dims), 1)").kernels, 2);
}

TEST(Partition, ARowThatManyKernelsRepeatIsNotStoredRepeated) {
  constexpr int layers = 40;
  std::string statements = "row = broadcast_to(w, [m, n])  v0 = x ";
  for (int layer = 0; layer < layers; ++layer) {
    statements += format("v{} = matmul(v{} * row, square) ", layer + 1, layer);
  }
  const Fused fused(format("input square: f32[n, n] {} output y = v{}", statements, layers));
  EXPECT_EQ(fused.stored_broadcasts, 0);
}

TEST(Partition, WhatSeveralKernelsWidenIsStoredNarrow) {
  const Fused fused(R"(input square: f32[n, n] g = cast(cast(tanh(x) * tanh(r), bf16), f32)
      first = matmul(g * sum(g * x, 0), square) output y = g * sum(g * first, 0))");
  EXPECT_EQ(fused.stored_halves, 1);
}

TEST(Partition, AVeryLongChainIsCutIntoKernelsOfBoundedSize) {
  constexpr int links = 5000;
  std::string statements = "v0 = x ";
  for (int link = 0; link < links; ++link) {
    statements += format("v{} = tanh(v{}) * v{} ", link + 1, link, link);
  }
  const int kernels = Fused(statements + format("output y = v{}", links)).kernels;
  EXPECT_GT(kernels, 1);
  EXPECT_LT(kernels, links / 10);
}

}  // namespace
}  // namespace braze::fusion
