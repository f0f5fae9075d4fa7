// The CPU's matmuls and convolutions, for each class of processor whose code this machine can run.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <set>
#include <tuple>

#include "api/graph/each_variant.h"
#include "api/graph/program_state.h"
#include "base/dtype.h"
#include "base/format.h"
#include "drivers/cpu/host.h"
#include "drivers/cpu/llvm_compiler.h"
#include "graph/text/text.h"
#include "support/random.h"

namespace braze::testing {
namespace {

using support::Random;
using Names = std::set<std::string>;

/// The host's own, and narrower ones, with three threads.
std::vector<device::Target> targets() {
  std::vector<device::Target> all = {cpu::host_target()};
  for (const char* name : {"x86-64-v3", "x86-64"}) {
    if (all[0].has_feature("sse2") && device::named_target(name).processor < all[0].processor) {
      all.push_back(device::named_target(name));
    }
  }
  std::ranges::for_each(all, [](device::Target& target) { target.compute_units = 3; });
  return all;
}

/// Bytes take all their values.
reference::Array random_array(DType type, const reference::Sizes& shape) {
  Random random(shape.size());
  reference::Array array = noise(type, shape);
  for (reference::Element& element : array.elements) {
    if (is_byte(type)) {
      element = reference::Element::from_scalar(Scalar::from_integer(type, random.between(0, 255)));
    }
  }
  return array;
}

reference::Arrays inputs_for(const graph::Graph& graph, std::int64_t m) {
  reference::Arrays inputs;
  for (const graph::InputPort& port : graph.inputs) {
    reference::Sizes shape;
    for (const sym::Expr& extent : port.shape) {
      shape.push_back(extent.constant().value_or(m));
    }
    inputs[port.name] = random_array(graph[port.node].type, shape);
  }
  return inputs;
}

/// If `has_constants`, the inputs whose names start with "w" become constants, and so are packed.
graph::Graph graph_of(const std::string& text, bool has_constants) {
  graph::Graph graph = graph::parse_graph("braze graph 1 dim m " + text);
  const reference::Arrays values = inputs_for(graph, 1);
  std::erase_if(graph.inputs, [&](const graph::InputPort& port) {
    if (!has_constants || !port.name.starts_with('w')) {
      return false;
    }
    graph.nodes[port.node].operation =
        graph::Constant{SharedBytes::own(values.at(port.name).to_bytes())};
    return true;
  });
  return graph;
}

/// With `m` at each of the sizes. Returns the variants that ran, without their tilings.
Names check(const std::string& text, bool has_constants, const device::Target& target,
            const std::vector<std::int64_t>& sizes) {
  const graph::Graph graph = graph_of(text, has_constants);
  EachVariant variants(graph, Device::open("cpu"), EachVariant::planner_for(target));
  for (const std::int64_t m : sizes) {
    EXPECT_EQ(variants.fault_in(inputs_for(graph, m)), "")
        << text << (has_constants ? ", packed," : "") << " at " << m << " on " << target.name;
  }

  Names names;
  for (const auto& [name, count] : variants.variants_run()) {
    names.insert(family_of(name));
  }
  return names;
}

Program program_for(const graph::Graph& graph, const device::Target& target) {
  const auto source = model::source_of(graph);
  return make_program(source, Device::open("cpu"), likely_plans(*source, target));
}

/// Its elements end where a page does, before one that cannot be touched.
Tensor fenced(const reference::Array& array) {
  const std::string bytes = array.to_bytes();
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t usable = (bytes.size() / page + 1) * page;
  auto* start = static_cast<char*>(
      mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + usable, page, PROT_NONE);
  const std::shared_ptr<void> owner(start, [=](void* all) { munmap(all, usable + page); });

  char* const elements = start + usable - bytes.size();
  std::ranges::copy(bytes, elements);
  const Device device = Device::open("cpu");
  return Access::tensor({{array.type, array.shape, dense_strides(array.shape),
                          Access::context(device).device().wrap(elements, bytes.size(), owner), 0},
                         device.default_stream()});
}

std::string matmul_text(DType type, int n, int k, bool a_transposed, bool b_transposed) {
  return format("input x: {0}[{1}] input w: {0}[{2}] output y = matmul({3}, {4})", type,
                a_transposed ? format("{}, m", k) : format("m, {}", k),
                b_transposed ? format("{}, {}", n, k) : format("{}, {}", k, n),
                a_transposed ? "transpose(x, [1, 0])" : "x",
                b_transposed ? "transpose(w, [1, 0])" : "w");
}

std::string random_convolution(Random& random, DType x, DType weights) {
  const int groups = random.one_in(3) ? random.between(2, 4) : 1;
  const int channels = random.between(2, 20);
  const int filters = random.between(1, 20);
  const bool is_transposed = random.one_in(3);
  const auto axes = static_cast<std::size_t>(random.between(1, 3));
  const auto each_axis = [&](int least, int most) {
    std::vector<int> values(axes);
    std::ranges::generate(values, [&] { return random.between(least, most); });
    return join(values);
  };

  const std::string input = each_axis(1, 9);
  const std::string kernel = each_axis(1, 4);
  const std::string strides = each_axis(1, 3);
  const std::string dilations = each_axis(1, 2);
  const std::string before = each_axis(-2, 7);
  const std::string output = each_axis(1, 9);
  return format(
      "input x: {}[m, {}, {}] input w: {}[{}, {}, {}] output y = {}convolution(x, w, [{}], [{}], "
      "[{}], [{}], {}{})",
      x, input, groups * channels, weights, groups * (is_transposed ? channels : filters), kernel,
      is_transposed ? filters : channels, is_byte(x) ? "widening_" : "", strides, dilations, before,
      output, groups, is_transposed ? ", transposed" : "");
}

class CpuMatmuls : public ::testing::Test {
 protected:
  CpuMatmuls() {
    Options changed = before_;
    changed.variants = Variants::wait;
    set_options(changed);
  }
  ~CpuMatmuls() override { set_options(before_); }

  const Options before_ = options();
  const std::vector<device::Target> targets_ = targets();
  const device::Target& host_ = targets_[0];
};

TEST_F(CpuMatmuls, AreRightAtEveryEdgeOfATileInEachLayout) {
  int round = 0;
  for (const int n : {1, 7, 16, 17, 47, 48, 64, 65}) {
    for (const DType type : {f32, round % 4 == 0 ? f64 : bf16}) {
      check(matmul_text(type, n, 1 + n * 5 % 21, (round & 2) != 0, (round & 4) != 0), n % 3 != 1,
            targets_[round % targets_.size()], {0, 1, 2, 3, 4, 5, 6, 7, 11, 19});
      ++round;
    }
  }
}

TEST_F(CpuMatmuls, AreRightAcrossBlocksSlicesAndThreads) {
  for (const bool is_packed : {false, true}) {
    check(matmul_text(f32, 67, 801, false, is_packed), is_packed, host_, {1, 13});
    check(matmul_text(f32, 70, 24, true, false), is_packed, host_, {523});
  }
  check("input x: f32[5, m, 30] input w: f32[5, 30, 33] output y = matmul(x, w)", true, host_,
        {40});
}

TEST_F(CpuMatmuls, FewColumnsTakeVectorsAlongTheDepth) {
  int round = 0;
  for (const auto& [type, n, k] :
       {std::tuple(f32, 1, 75), {f16, 2, 64}, {f64, 2, 33}, {f32, 2, 13000}}) {
    for (const bool is_packed : {false, true}) {
      EXPECT_TRUE(check(matmul_text(type, n, k, round == 2, (round & 4) != 0), is_packed,
                        targets_[round % targets_.size()], {1, 8})
                      .contains("folded vectors"));
      ++round;
    }
  }
  for (const bool is_packed : {false, true}) {
    EXPECT_TRUE(check("input x: f32[m, 5, 4, 13] input w: f32[2, 3, 3, 13] "
                      "output y = relu(convolution(x, w, [1, 1], [1, 1], [1, 1], [5, 4]))",
                      is_packed, host_, {2})
                    .contains("folded vectors"));
  }
}

TEST_F(CpuMatmuls, FewRowsReadWeightsWhereTheyLie) {
  for (const device::Target& target : {host_, targets_.back()}) {
    EXPECT_TRUE(check(matmul_text(f32, 790, 9, false, false), false, target, {1, 5})
                    .contains("unpacked weights"));
    EXPECT_TRUE(check(matmul_text(f32, 7, 45, false, true), false, target, {1, 5})
                    .contains("folded vectors"));
  }
}

TEST_F(CpuMatmuls, MultiplyBytesOfEitherSignExactly) {
  for (const device::Target& target : targets_) {
    for (const auto& [a, b] : {std::pair(u8, i8), {i8, u8}, {i8, i8}}) {
      check(format("input x: {}[m, 83] input w: {}[83, 37] output y = widening_matmul(x, w)", a, b),
            a == u8, target, {1, 14});
    }
  }
}

TEST_F(CpuMatmuls, KeepQuantizedWeightsPacked) {
  const std::string weights =
      "input w: u8[40, 432] input w_scales: f32[40, 27] input w_zeros: u8[40, 27] ";
  const auto layer = [&](const char* parts, const char* options) {
    return weights + format(
                         "input x: f32[m, 850] output y = matmul(x, dequantize([{}], 4, 32, 850), "
                         "b_transposed{})",
                         parts, options);
  };
  for (const device::Target& target : targets_) {
    EXPECT_TRUE(check(layer("w, w_scales", ""), true, target, {1, 9}).contains("expanded weights"));
    EXPECT_TRUE(check(layer("w, w_scales, w_zeros", ", allows_int8"), true, target, {1, 9})
                    .contains("dot products"));
  }
}

TEST_F(CpuMatmuls, GiveTheSameBitsWhateverTheThreads) {
  const graph::Graph graph = graph_of(matmul_text(f32, 130, 900, false, false), true);
  const reference::Arrays inputs = inputs_for(graph, 150);
  device::Target alone = host_;
  alone.compute_units = 1;
  EXPECT_TRUE(run(program_for(graph, alone), inputs).at("y").to_bytes() ==
              run(program_for(graph, host_), inputs).at("y").to_bytes());
}

TEST_F(CpuMatmuls, ReadNothingPastTheEndOfAnOperand) {
  const std::string bytes = "input x: u8[m, 9] input w: i8[9, 5] output y = widening_matmul(x, w)";
  const std::string window =
      "input x: f32[m, 5, 3] input w: f32[7, 2, 3] "
      "output y = convolution(x, w, [1], [1], [0], [4])";
  for (const std::string& text :
       {matmul_text(f32, 17, 5, false, false), matmul_text(f32, 17, 5, true, true),
        matmul_text(f32, 3, 37, false, true), bytes, window}) {
    const graph::Graph graph = graph_of(text, false);
    const reference::Arrays inputs = inputs_for(graph, 7);
    const std::vector<Tensor> arguments = {fenced(inputs.at("x")), fenced(inputs.at("w"))};
    const Tensor y = program_for(graph, host_).call(arguments)[0];
    EXPECT_EQ(reference::explain_mismatch(graph, inputs, {{"y", to_array(y)}}), "") << text;
  }
}

TEST_F(CpuMatmuls, ConvolutionsAreRightAtRandomSizes) {
  const std::vector<std::pair<DType, DType>> types = {
      {f32, f32}, {u8, i8}, {f32, f32}, {f64, f64}, {bf16, bf16}};
  Random random(1);
  for (std::size_t round = 0; round < 20; ++round) {
    const auto [x, weights] = types[round % types.size()];
    check(random_convolution(random, x, weights), round % 4 != 0, targets_[round % targets_.size()],
          {1, 2});
  }
}

TEST_F(CpuMatmuls, ConvolutionsAreRightAcrossSlicesAndBlocks) {
  for (const char* text :
       {"input x: f32[m, 5, 4, 290] input w: f32[9, 3, 3, 290] "
        "output y = convolution(x, w, [1, 1], [1, 1], [1, 1], [5, 4])",
        "input x: f32[m, 300, 7] input w: f32[3, 250, 7] "
        "output y = convolution(x, w, [2], [1], [20], [40])",
        "input x: f32[m, 900, 16] input w: f32[4, 3, 8] "
        "output y = convolution(x, w, [1], [70], [1], [900], 2)",
        "input x: f32[m, 5, 901] input w: f32[901, 3, 3] "
        "output y = convolution(x, w, [2], [1], [0], [11], transposed)",
        "input x: f32[m, 20, 15, 4] input w: f32[4, 4, 4, 8] "
        "output y = convolution(x, w, [2, 2], [1, 1], [1, 1], [40, 30], 2, transposed)"}) {
    check(text, true, host_, {2});
  }
}

TEST_F(CpuMatmuls, NarrowGroupsShareAVector) {
  for (const device::Target& target : targets_) {
    check(
        "input x: f32[m, 6, 7, 32] input w: f32[32, 3, 3, 2] "
        "output y = convolution(x, w, [2, 1], [1, 1], [1, 1], [3, 7], 16)",
        target.name != "x86-64", target, {2});
  }
}

TEST_F(CpuMatmuls, WinogradsMethodIsRightAtOddSizesAndInGroups) {
  const auto layer = [](int groups) {
    return format(
        "input x: f32[2, m, 9, {}] input w: f32[{}, 3, 3, 17] input r: f32[2, m, 9, 1] "
        "output y = relu(convolution(x, w, [1, 1], [1, 1], [1, 1], [m, 9], {}) + r)",
        17 * groups, 18 * groups, groups);
  };
  EXPECT_TRUE(check(layer(1), true, host_, {1, 4, 21}).contains("winograd"));
  EXPECT_TRUE(check(layer(2), true, targets_.back(), {5}).contains("winograd"));
}

TEST_F(CpuMatmuls, WinogradsMethodGivesTheInfinitiesOfADirectSum) {
  graph::Graph graph = graph_of(
      "input x: f32[2, m, 9, 34] input w: f32[36, 3, 3, 17] "
      "output y = convolution(x, w, [1, 1], [1, 1], [1, 0], [m, 9], 2)",
      true);

  // The transforms lose a centre tap that is 0 or tiny, and spread an infinite one.
  constexpr std::size_t channels = 17;
  reference::Array w = random_array(f32, {36, 3, 3, channels});
  const std::array centres = {0.0, 0x1p-60, -0x1p-60};
  for (std::size_t at = 0; at < w.elements.size(); ++at) {
    if (at / channels % 9 == 4) {
      w.elements[at] = reference::Element::from_real(centres[at / channels / 9 % centres.size()]);
    }
  }
  w.elements[channels] = reference::Element::from_real(INFINITY);
  std::ranges::find_if(graph.nodes, &graph::Node::as<graph::Constant>)->operation =
      graph::Constant{SharedBytes::own(w.to_bytes())};

  reference::Arrays inputs = inputs_for(graph, 7);
  std::vector<reference::Element>& x = inputs.at("x").elements;
  for (std::size_t at = 0; at < x.size(); at += 401) {
    x[at] = reference::Element::from_real(at % 2 == 0 ? INFINITY : -INFINITY);
  }

  EachVariant variants(graph, Device::open("cpu"), EachVariant::planner_for(host_));
  EXPECT_EQ(variants.fault_in(inputs), "");
  EXPECT_EQ(family_of(variants.variants_run().rbegin()->first), "winograd");
}

TEST_F(CpuMatmuls, LayersThatDifferInTheirScalesShareAKernel) {
  std::set<std::string> sources;
  for (const char* scale : {"0.3", "-7.25"}) {
    const std::string text = format(
        "input x: f32[m, 8] input w: f32[8, 32] output y = relu(matmul(x, w) * {} + 2.5)", scale);
    check(text, true, host_, {7});
    const plan::Compiled compiled = EachVariant::planner_for(host_)(graph_of(text, true), nullptr);
    const plan::Code code = compiled.code(compiled.plan.steps.back().kernel, 0).value();
    sources.insert(code.launches().at(0)->source.text);
  }
  EXPECT_EQ(sources.size(), 1);
}

TEST(CpuMatmulTargets, EachUsesItsDotProductInstruction) {
  const std::string bytes =
      "input x: u8[m, 64] input w: i8[64, 32] output y = widening_matmul(x, w)";
  const std::string signed_bytes =
      "input x: i8[m, 64] input w: i8[64, 32] output y = widening_matmul(x, w)";
  struct Case {
    const char* target;
    std::string text;
    const char* instruction;
  };
  for (const auto& [name, text, instruction] :
       {Case{"x86-64-v3", bytes, "pmadd.wd"}, Case{"x86-64-v3-vnni", bytes, "vpdpbusd.256"},
        Case{"x86-64-v4-vnni", bytes, "vpdpbusd.512"},
        Case{"x86-64-v4-bf16", matmul_text(bf16, 32, 64, false, false), "dpbf16ps"},
        Case{"aarch64-dotprod", signed_bytes, "neon.sdot"},
        Case{"aarch64", matmul_text(f32, 32, 64, false, false), "fmuladd"}}) {
    const device::Target target = device::named_target(name);
    const plan::Compiled compiled = EachVariant::planner_for(target)(graph_of(text, true), nullptr);
    const plan::Code code = compiled.code(compiled.plan.steps.back().kernel, 0).value();
    const std::string& source = code.launches().at(0)->source.text;
    EXPECT_NE(source.find(instruction), std::string::npos) << name;
    EXPECT_FALSE(cpu::LlvmCompiler(target).compile({"matmul", source}).bytes.empty()) << name;
  }
}

}  // namespace
}  // namespace braze::testing
