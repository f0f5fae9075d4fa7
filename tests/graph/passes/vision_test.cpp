// The rewrites around convolutions and norms, which must leave the reference's results as they are.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "base/format.h"
#include "graph/helpers.h"
#include "graph/passes/rewrites.h"
#include "graph/shape.h"

namespace braze::graph {
namespace {

constexpr std::array types = {f32};

/// Small whole numbers, whose sums are exact in any order. Each open size is `open`, and x has one
/// infinity.
reference::Arrays inputs_of(const Graph& graph, std::int64_t open) {
  reference::Arrays inputs;
  for (const InputPort& port : graph.inputs) {
    reference::Sizes shape;
    for (const sym::Expr& size : port.shape) {
      shape.push_back(size.constant().value_or(open));
    }
    std::vector<double> values(reference::element_count(shape));
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<double>((i * 7 + i / 5) % 9 + 1);
    }
    if (port.name == "x" && !values.empty()) {
      values[values.size() / 2] = std::numeric_limits<double>::infinity();
    }
    inputs[port.name] = reference::Array::from_doubles(f32, shape, values);
  }
  return inputs;
}

Graph rewritten(const std::string& text, const std::function<Graph(Graph)>& rewrite) {
  const Graph given = specialize(parse("dim n " + text), nullptr);
  Graph result = simplify(rewrite(simplify(given, reference::evaluate)), reference::evaluate);
  for (const std::int64_t open : {0, 1, 9}) {
    const reference::Arrays inputs = inputs_of(given, open);
    const auto expected = reference::run(given, inputs).at("y").to_doubles();
    const auto actual = reference::run(result, inputs).at("y").to_doubles();
    EXPECT_TRUE(std::ranges::equal(actual, expected,
                                   [](double a, double b) {
                                     return a == b || std::abs(a - b) <= 1e-5 * std::abs(b) ||
                                            (std::isnan(a) && std::isnan(b));
                                   }))
        << text << " at " << open;
  }
  return result;
}

/// The shape of the weights that the graph's anchor reads.
std::string weights_of(const Graph& graph) {
  return shape_text(graph[std::ranges::find_if(graph.nodes, &Node::is_anchor)->operands[1]].shape);
}

Graph unfolded(const std::string& weights, const std::string& window, bool is_planar = true) {
  const std::string text =
      format("input x: f32[{}] input k: f32[{}, 3] output y = convolution({}, k, {})",
             is_planar ? "2, 3, 8, n" : "2, 8, n, 3", weights,
             is_planar ? "transpose(x, [0, 2, 3, 1])" : "x", window);
  return rewritten(text, [](Graph graph) {
    return fold_convolutions(unfold_thin_convolutions(std::move(graph), types));
  });
}

TEST(Unfold, PatchesAndSmallWindowsBecomeMatmuls) {
  for (const bool is_planar : {false, true}) {
    EXPECT_EQ(weights_of(unfolded("2, 4, 4", "[4, 4], [1, 1], [0, 0], [2, n / 4]", is_planar)),
              "[2, 48]");
    EXPECT_EQ(weights_of(unfolded("16, 3, 3", "[2, 1], [1, 2], [1, n % 3 - 1], [4, n]", is_planar)),
              "[16, 32]");
  }
}

TEST(Unfold, TakesOnlyAsManyAxesAsKeepTheCopySmall) {
  const std::string window = "[2, 2], [1, 1], [3, 3], [4, (n + 1) / 2]";
  EXPECT_EQ(weights_of(unfolded("24, 7, 7", window)), "[24, 7, 1, 24]");
  EXPECT_EQ(weights_of(unfolded("4, 7, 7", window)), "[4, 7, 7, 3]");
}

TEST(Unfold, PadsChannelsThatEndInsideAVectorAndStoresTheWeightsSo) {
  const Graph graph =
      rewritten(format("input x: f32[2, n, 5] k = constant(f32[3, 2, 5], [{}]) "
                       "output y = convolution(x, k, [1], [1], [1], [n])",
                       join(axis_range(1, 31))),
                [](Graph given) {
                  given = fold_convolutions(unfold_thin_convolutions(std::move(given), types));
                  EXPECT_EQ(count_nodes<Concat>(given), 1);
                  return given;
                });
  EXPECT_EQ(weights_of(graph), "[3, 2, 8]");
}

TEST(Phases, MakeATransposedConvolutionPlainIfItsStrideDividesItsKernel) {
  const auto split = [](const std::string& kernel, const std::string& window) {
    const std::string text = format(
        "input x: f32[2, 3, n, 2] input k: f32[2, {}, 3] "
        "output y = convolution(x, k, {}, 1, transposed)",
        kernel, window);
    return weights_of(rewritten(text, [](Graph graph) {
      return fold_convolutions(split_phases(std::move(graph), INT64_MAX));
    }));
  };
  EXPECT_EQ(split("2, 2", "[2, 2], [1, 1], [0, 0], [6, 2 * n]"), "[12, 2]");
  EXPECT_EQ(split("4, 6", "[2, 3], [1, 1], [1, n % 7 - 2], [7, 3 * n + 2]"), "[18, 2, 2, 2]");
  EXPECT_EQ(split("3, 4", "[1, 2], [1, 1], [1, 5], [3, n]"), "[6, 3, 2, 2]");
  EXPECT_EQ(split("3, 2", "[2, 2], [1, 1], [1, 0], [6, 2 * n]"), "[2, 3, 2, 3]");
}

TEST(Weights, AreStoredInTheOrderOfTheirViews) {
  const Graph graph = rewritten(
      "input x: f32[1, n, 2] k = constant(f32[2, 2, 4], [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, "
      "13, 14, 15, 16]) "
      "output y = convolution(x, transpose(k, [0, 2, 1]), [2], [1], [1], [2 * n], 1, transposed)",
      [](Graph given) { return fold_convolutions(split_phases(std::move(given), INT64_MAX)); });
  const Node& weights = graph[std::ranges::find_if(graph.nodes, &Node::is_anchor)->operands[1]];
  EXPECT_NE(weights.as<Constant>(), nullptr);
}

TEST(Gates, MoveToTheWeightsOfLargePicturesIfTheyCannotOverflowThem) {
  const auto gated = [](int width, const std::string& gate) {
    const std::string text = format(
        "input x: f32[n, 2, {0}, 3] input s: f32[n, 1, 1, 3] input k: f32[3, 2] "
        "output y = matmul(reshape(x * {1}, [n * 2 * {0}, 3]), k)",
        width, gate);
    return weights_of(
        rewritten(text, [](Graph graph) { return gate_weights(std::move(graph), types); }));
  };
  EXPECT_EQ(gated(4, "sigmoid(s)"), "[n, 3, 2]");
  EXPECT_EQ(gated(4, "hard_sigmoid(s)"), "[n, 3, 2]");
  EXPECT_EQ(gated(4, "relu(s)"), "[3, 2]");
  EXPECT_EQ(gated(3, "sigmoid(s)"), "[3, 2]");
}

TEST(RowViews, MoveAboveTheNormThatTheyAloneRead) {
  const auto is_hoisted = [](const std::string& outputs) {
    const Graph graph =
        rewritten("input x: f32[n, 4, 6] input g: f32[6] z = layer_norm(x + x) * g " + outputs,
                  hoist_row_views);
    const auto transpose = std::ranges::find_if(graph.nodes, &Node::as<Transpose>);
    return transpose < std::ranges::find_if(graph.nodes, &Node::as<Reduce>);
  };
  EXPECT_TRUE(is_hoisted("output y = transpose(reshape(z, [n, 2, 2, 6]), [2, 0, 1, 3])"));
  EXPECT_FALSE(is_hoisted("output y = transpose(z, [0, 2, 1])"));
  EXPECT_FALSE(is_hoisted("output y = transpose(z, [1, 0, 2]) output w = z"));
}

TEST(Layouts, AGroupNormKeepsItsChannelsLast) {
  for (const char* groups : {"1, 6 * n", "2, 3 * n", "3, 2, n"}) {
    const std::string text = format(
        "input a: f32[2, n, 2] input k: f32[6, 1, 2] "
        "c = transpose(convolution(a, k, [1], [1], [0], [n]), [0, 2, 1]) g = reshape(c, [2, {0}]) "
        "output y = transpose(reshape(g * 2 - max(g, [{1}], keep_dims), [2, 6, n]), [0, 2, 1])",
        groups, groups[0] == '3' ? "2, 3" : "2");
    const Graph graph =
        rewritten(text, [](Graph given) { return carry_layouts(std::move(given), true); });
    EXPECT_TRUE(std::ranges::none_of(graph.nodes, [](const Node& node) {
      return node.as<Transpose>() != nullptr && !product(node.shape).constant();
    })) << groups;
  }
}

TEST(Layouts, ChannelsThatAreSplitStayLast) {
  for (const char* work :
       {"transpose(parts, [0, 2, 1, 3])", "parts * max(parts, [3], keep_dims)",
        "parts - sum(parts, [1], keep_dims)", "flip(parts, [2])",
        "concatenate([narrow(parts, 1, 1, 1), narrow(parts, 1, 0, 1) * 2], 1)"}) {
    const std::string text = format(
        "input a: f32[2, n, 2] input k: f32[6, 1, 2] "
        "c = transpose(convolution(a, k, [1], [1], [0], [n]), [0, 2, 1]) "
        "parts = reshape(c, [2, 2, 3, n]) output y = transpose(reshape({}, [2, 6, n]), [0, 2, 1])",
        work);
    const Graph graph =
        rewritten(text, [](Graph given) { return carry_layouts(std::move(given), true); });
    EXPECT_TRUE(std::ranges::none_of(graph.nodes, [](const Node& node) {
      return node.as<Transpose>() != nullptr && !node.shape.back().constant();
    })) << work;
  }
}

TEST(Rolls, BecomeGathersButAlongTheLastAxis) {
  const auto gathers = [](const std::string& first, const std::string& second, int axis) {
    const std::string text =
        format("input x: f32[n, 5, 5] output y = concatenate([window(x, {}), window(x, {})], {})",
               first, second, axis);
    return count_nodes<Gather>(rewritten(text, std::identity()));
  };
  EXPECT_EQ(gathers("[0, 2, 0], [1, 1, 1], [n, 3, 5]", "[0, 0, 0], [1, 1, 1], [n, 2, 5]", 1), 1);
  EXPECT_EQ(gathers("[0, 1, 0], [1, 1, 1], [n, 3, 5]", "[0, 0, 0], [1, 1, 1], [n, 2, 5]", 1), 0);
  EXPECT_EQ(gathers("[0, 0, 2], [1, 1, 1], [n, 5, 3]", "[0, 0, 0], [1, 1, 1], [n, 5, 2]", 2), 0);
}

}  // namespace
}  // namespace braze::graph
