// Pools and depthwise convolutions, on every variant that holds.
#include <algorithm>
#include <cmath>
#include <random>

#include "api/graph/each_variant.h"
#include "api/graph/graph_access.h"
#include "base/format.h"
#include "graph/shape.h"
#include "support/seeds.h"

namespace braze::testing {
namespace {

using reference::Sizes;

graph::Graph graph_of(const std::string& text) {
  return GraphAccess::finish(Graph::from_text("braze graph 1 dim n, h, w " + text));
}

reference::Arrays inputs_of(const graph::Graph& graph, const Sizes& nhw) {
  reference::Arrays inputs;
  for (const graph::InputPort& port : graph.inputs) {
    Sizes shape;
    for (const sym::Expr& size : port.shape) {
      shape.push_back(size.constant() ? size.value() : nhw[std::string("nhw").find(size.name())]);
    }
    inputs[port.name] = noise(graph[port.node].type, shape);
  }
  return inputs;
}

class Windows : public Programs {
 protected:
  /// A GPU is taken to hold one thread, so that the variants for large tensors hold too.
  EachVariant variants_of(const graph::Graph& graph) const {
    device::Target small = target();
    if (!small.is_cpu()) {
      small.compute_units = small.max_unit_threads = 1;
    }
    return {graph, device(), EachVariant::planner_for(small)};
  }
};

INSTANTIATE_TEST_SUITE_P(On, Windows, OnDevice::backends(), OnDevice::name);

TEST_P(Windows, ADepthwiseConvolutionTakesItsEpilogue) {
  const graph::Graph graph = graph_of(
      "input x: f32[n, h, 9, 3] input r: f32[n, h, 9, 3] input k: f32[3, 4, 4, 1] "
      "input b: f32[3] "
      "output y = relu(convolution(x, k, [1, 1], [1, 1], [1, 2], [h, 9], 3) + b) + r");
  EachVariant variants = variants_of(graph);
  for (const Sizes& call : {Sizes{2, 45}, Sizes{1, 1}, Sizes{0, 3}}) {
    EXPECT_EQ(variants.fault_in(inputs_of(graph, call), {.in_place = true}), "") << join(call);
  }
  EXPECT_TRUE(std::ranges::any_of(variants.variants_run(), [&](const auto& run) {
    return family_of(run.first) == (target().is_cpu() ? "windows" : "sliding windows");
  }));
}

TEST_P(Windows, ACpuSlidesDownPlanesOfAnyWidth) {
  if (!target().is_cpu()) {
    GTEST_SKIP() << "a GPU's pools do not slide";
  }
  for (const char* pool : {"max_pool", "average_pool"}) {
    const graph::Graph graph = graph_of(format(
        "input x: f32[n, 2, h, w] output y = {}(x, [3, 5], [1, 1], [1, 1], [1, 2], [h, w])", pool));
    EachVariant variants = variants_of(graph);
    for (const Sizes& call : {Sizes{1, 70, 3}, Sizes{2, 2, 37}}) {
      EXPECT_EQ(variants.fault_in(inputs_of(graph, call)), "") << pool << join(call);
    }
    EXPECT_TRUE(std::ranges::any_of(variants.variants_run(), [](const auto& run) {
      return family_of(run.first) == "sliding windows";
    }));
  }
}

TEST_P(Windows, ATapThatAPhaseLacksIsNotMultiplied) {
  const auto array = [](const Sizes& shape, const std::vector<double>& values) {
    return reference::Array::from_doubles(f32, shape, values);
  };
  const std::vector<double> y =
      result(Graph::from_text("braze graph 1 input x: f32[1, 2, 1] input k: f32[1, 3, 1] "
                              "output y = convolution(x, k, [2], [1], [0], [5], 1, transposed)"),
             {{"x", array({1, 2, 1}, {INFINITY, 1})}, {"k", array({1, 3, 1}, {1, 2, 3})}});
  EXPECT_EQ(y, std::vector<double>({INFINITY, INFINITY, INFINITY, 2, 3}));
}

TEST_P(Windows, StencilsAndResamplingShareTheirLoadsOnAGpu) {
  const std::string five_points =
      join(std::vector{"1, 1", "0, 1", "2, 1", "1, 0", "1, 2"}, " + ", [](const char* start) {
        return format("window(x, [0, {}], [1, 1, 1], [n, h - 2, w - 2])", start);
      });
  for (const std::string& y :
       {five_points,
        std::string("resize(x, [1, 2], [2 * h, 2 * w], [2, 2], [-1, -1], [4, 4], linear)"),
        std::string("resize(x, [2], [3 * w], [1], [0], [3])")}) {
    const graph::Graph graph = graph_of("input x: f32[n, h, w] output y = " + y);
    EachVariant variants = variants_of(graph);
    EXPECT_EQ(variants.fault_in(inputs_of(graph, {2, 11, 20})), "") << y;
    const auto is_stencil = [](const auto& run) { return family_of(run.first) == "stencil"; };
    EXPECT_EQ(std::ranges::any_of(variants.variants_run(), is_stencil), !target().is_cpu()) << y;
  }
}

TEST_P(Windows, ResizingAnEmptyAxisFails) {
  const Graph graph = Graph::from_text(
      "braze graph 1 dim w input x: f32[w] output y = resize(x, [0], [4], [w], [0], [4])");
  EXPECT_EQ(result(graph, {{"x", reference::Array::from_doubles(f32, {2}, std::vector{5., 7.})}}),
            std::vector<double>({5, 5, 7, 7}));
  EXPECT_THROW(result(graph, {{"x", noise(f32, {0})}}), Error);
}

/// A window with any of its features, and sizes for it.
std::pair<std::string, Sizes> random_window(int seed) {
  std::mt19937_64 random(seed);
  const auto one_of = [&]<typename T>(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  };

  const std::string kind =
      one_of({"convolution", "convolution", "transposed", "max_pool", "average_pool"});
  const DType type =
      kind == "average_pool" ? one_of({f32, f16}) : one_of({f32, f32, f16, bf16, i32});
  const int channels = one_of({1, 3, 8, 20, 32});
  const int axes = one_of({1, 2, 2, 2, 3});
  const bool is_open = one_of({false, true});
  const Sizes call = {one_of({1, 2}), one_of({1, 7, 18}), one_of({2, 7, 16, 40})};

  std::vector<std::string> input, output;
  std::vector<int> kernel, strides, dilations, before;
  for (int axis = 3 - axes; axis < 3; ++axis) {
    kernel.push_back(axes == 1 ? one_of({2, 4, 31, 37})
                               : one_of({1, 2, 3, 3, 5, axes == 2 ? 7 : 3}));
    strides.push_back(one_of({1, 1, 1, 2, 2, 3}));
    dilations.push_back(one_of({1, 1, 1, 2, 3}));
    before.push_back(one_of({0, 1, kernel.back() / 2, kernel.back() / 2, -1, 9}));
    input.push_back(axis == 0   ? "3"
                    : !is_open  ? std::to_string(call[axis])
                    : axis == 1 ? "h"
                                : "w");
    output.push_back(kind == "transposed"
                         ? format("{} * {}", input.back(), strides.back())
                         : format("({0} + {1} - 1) / {1}", input.back(), strides.back()));
  }

  const std::string steps =
      format("[{}], [{}], [{}], [{}]", join(strides), join(dilations), join(before), join(output));
  const std::vector<int> order = graph::axis_range(0, axes + 2);
  const auto last = [&](const std::string& x) {
    return format("transpose({}, [{}])", x, join(graph::channels_last(order)));
  };
  const auto second = [&](const std::string& x) {
    return format("transpose({}, [{}])", x, join(graph::channels_second(order)));
  };

  const bool lies_last = one_of({false, true});
  std::string text = lies_last ? format("input x: {}[n, {}, {}] ", type, join(input), channels)
                               : format("input x: {}[n, {}, {}] ", type, channels, join(input));
  const std::string x = lies_last ? second("x") : "x";
  std::string y = format("{}({}, [{}], {})", kind, x, join(kernel), steps);
  if (!kind.ends_with("pool")) {
    const int multiplier = one_of({1, 1, 1, 2});
    const bool transposed = kind == "transposed";
    text += format("input k: {}[{}, {}, {}] ", type, channels * (transposed ? 1 : multiplier),
                   join(kernel), transposed ? multiplier : 1);
    y = second(format("convolution({}, k, {}, {}{})", last(x), steps, channels,
                      transposed ? ", transposed" : ""));
    text += format("input b: {}[{}{}] ", type, channels * multiplier,
                   join(input, "", [](auto&) { return std::string(", 1"); }));
    y += one_of({"", " + b"});
  }
  return {format("{} output y = {}", text, lies_last ? last(y) : y), call};
}

TEST_P(Windows, RandomOnesAgreeWithTheReference) {
  support::try_seeds(is_thinned(GetParam()) ? 1 : 15, [&](int seed) {
    const auto [text, call] = random_window(seed);
    const graph::Graph graph = graph_of(text);
    const std::string fault = variants_of(graph).fault_in(
        inputs_of(graph, call), {.lays = {{"b", seed % 4 == 3 ? Lay::scattered : Lay::dense}}});
    return fault.empty() ? fault : format("{} at {}: {}", text, join(call), fault);
  });
}

}  // namespace
}  // namespace braze::testing
