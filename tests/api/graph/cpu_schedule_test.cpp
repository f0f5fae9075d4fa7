// The CPU's schedules, on a processor with so small a cache that little data reaches every style.
#include "api/graph/graph_access.h"
#include "api/graph/program_fixture.h"
#include "base/format.h"
#include "drivers/cpu/driver.h"
#include "reference/compare.h"
#include "support/attention_graphs.h"

namespace braze::testing {
namespace {

using Calls = std::vector<std::vector<reference::Sizes>>;

/// The real CPU under another target.
class SmallCpu final : public device::Device {
 public:
  explicit SmallCpu(device::Target target) : target_(std::move(target)) {
    target_.compute_units = 3;
    target_.cache_bytes = 64 * 1024;
  }

  const std::string& name() const override { return real_->name(); }
  std::string description() const override { return real_->description(); }
  const device::Target& target() const override { return target_; }
  device::Compiler& compiler() override { return real_->compiler(); }
  std::shared_ptr<device::Module> load(const device::Binary& binary) override {
    return real_->load(binary);
  }
  device::Stream& default_stream() override { return real_->default_stream(); }
  std::shared_ptr<device::Stream> create_stream() override { return real_->create_stream(); }

  std::shared_ptr<device::Buffer> allocate(std::size_t bytes, device::Stream& stream) override {
    return real_->allocate(bytes, stream);
  }
  std::shared_ptr<device::Buffer> wrap(void* address, std::size_t bytes,
                                       std::shared_ptr<const void> owner) override {
    return real_->wrap(address, bytes, std::move(owner));
  }

 private:
  std::unique_ptr<device::Device> real_ = cpu::make_driver()->open(0);
  device::Target target_;
};

/// The parameter is how many times narrower than the host's the vectors are, at least.
class CpuSchedules : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    device::Target target = Access::context(Device::open("cpu")).device().target();
    if (GetParam() > 1 && target.processor == "x86-64-v4") {
      target = device::named_target(GetParam() == 2 ? "x86-64-v3" : "x86-64");
    } else if (GetParam() > 1) {
      GTEST_SKIP() << "the processor has no AVX-512 to do without";
    }
    context_.emplace(std::make_unique<SmallCpu>(target));

    Options changed = before_;
    changed.variants = Variants::wait;
    set_options(changed);
  }
  void TearDown() override { set_options(before_); }

  Device device() { return Access::device(*context_); }

  /// Returns the kernels of the last call.
  std::size_t check(const Graph& graph, const Calls& calls, Lay lay = Lay::dense) {
    const graph::Graph exact = GraphAccess::finish(graph);
    const Program program = compile(graph, device());
    for (const auto& shapes : calls) {
      reference::Arrays inputs;
      for (const Port& port : program.inputs()) {
        inputs[port.name] = noise(port.dtype, shapes[inputs.size()]);
      }
      EXPECT_EQ(reference::explain_mismatch(exact, inputs, run(program, inputs, lay)), "")
          << "first input [" << join(shapes[0]) << "]";
    }
    return program.kernel_count();
  }

  Graph g_;
  const Dim b_ = g_.dim("b");
  const Dim m_ = g_.dim("m");
  const Dim n_ = g_.dim("n");

 private:
  Options before_ = options();
  std::optional<jit::Context> context_;
};

TEST_P(CpuSchedules, ElementsAreSharedOutAcrossRowsOfAnyWidth) {
  const Value x = g_.input("x", f32, {m_, n_});
  g_.output("y", gelu(x + g_.input("b", f32, {n_})));
  g_.output("narrow", cast(x, bf16));
  Calls calls;
  for (const auto& [m, n] :
       {std::pair{1, 1}, {3, 17}, {1, 50001}, {5, 9999}, {701, 67}, {9000, 3}, {0, 4}, {4, 0}}) {
    calls.push_back({{m, n}, {n}});
  }
  check(g_, calls);
  check(g_, {calls[3]}, Lay::shifted);
}

TEST_P(CpuSchedules, RowsAreCutAtThePartsOfAConcatenation) {
  const Value x = g_.input("x", f32, {m_, n_});
  const Value y = g_.input("y", f32, {m_, b_});
  g_.output("joined", concatenate({-x, y, x}, 1) * 2);
  g_.output("shares", softmax(concatenate({y, x}, 1)));
  check(g_, {{{3, 40}, {3, 7}},
             {{2, 0}, {2, 33}},
             {{2, 19}, {2, 0}},
             {{301, 50}, {301, 81}},
             {{1, 30001}, {1, 40002}}});
}

TEST_P(CpuSchedules, EachOfManyPartsHasALoopOfItsOwn) {
  const Value x = g_.input("x", f32, {m_, 40});
  std::vector<Value> parts;
  for (int i = 0; i < 20; ++i) {
    parts.push_back(narrow(x, 1, i, 1 + i * 7 % 20) * (i + 2));
  }
  g_.output("joined", concatenate(parts, 1));
  parts.erase(parts.begin() + 9, parts.end());
  g_.output("shares", softmax(concatenate(parts, 1)));
  check(g_, {{{1, 40}}, {{701, 40}}});
}

TEST_P(CpuSchedules, ManyPartsMayHaveAnySizesAlongAnyAxis) {
  const Value x = g_.input("x", f32, {2, m_, 5});
  const Value y = g_.input("y", f32, {2, n_, 5});
  std::vector<Value> parts;
  for (int i = 0; i < 19; ++i) {
    parts.push_back((i % 3 == 0 ? x : y) * (i + 2));
  }
  g_.output("joined", concatenate(parts, 1));
  check(g_, {{{2, 3, 5}, {2, 7, 5}}, {{2, 0, 5}, {2, 1, 5}}, {{2, 900, 5}, {2, 0, 5}}});
  check(g_, {{{2, 3, 5}, {2, 7, 5}}}, Lay::sliced);
}

TEST_P(CpuSchedules, TheMarginsOfShortRowsAreMasked) {
  const std::string text = R"(braze graph 1  dim m, n
      input x: f32[m, n]  input bytes: u8[m, 21]
      output mirrored = concatenate([flip(x, [1]), x, broadcast_to(narrow(x, 1, 0, 1), [m, 3])], 1)
      output padded = pad(bytes, 1, 19, 2))";
  check(Graph::from_text(text), {{{3, 1}, {3, 21}}, {{5, 13}, {5, 21}}, {{2, 100}, {2, 21}}});
}

TEST_P(CpuSchedules, AResizeGoesDownStripsOfRows) {
  const std::string text = R"(braze graph 1  dim m, n, w
      input x: f32[m, n]  input like: f32[w]
      output y = resize(x, [1], [w], [n], [0], [w], "linear"))";
  check(Graph::from_text(text), {{{1, 9}, {5}}, {{35, 20}, {67}}, {{16, 70}, {32}}});
}

TEST_P(CpuSchedules, LanesSortTheirSharesOfARow) {
  const std::string text = R"(braze graph 1  dim m, n
      input x: f32[m, n]
      output order = argsort(x)  output wide = argsort(cast(x, f64)))";
  check(Graph::from_text(text), {{{3, 7}}, {{2, 33}}, {{2, 1001}}, {{1, 4096}}, {{1, 4099}}});
}

TEST_P(CpuSchedules, ATransposeIsReducedInTheOrderOfMemory) {
  g_.output("y", sum(transpose(g_.input("x", f32, {b_, m_, n_}), {0, 2, 1}), -1));
  check(g_, {{{2, 7, 33}}, {{1, 701, 3}}, {{3, 0, 5}}});
  check(g_, {{{2, 7, 33}}}, Lay::scattered);
}

TEST_P(CpuSchedules, RowsAreShortLongStreamedOrSplit) {
  const Value x = g_.input("x", f32, {m_, n_});
  g_.output("y", softmax(layer_norm(x)));
  g_.output("total", sum(x, -1));
  check(g_, {{{5, 1}},
             {{4, 63}},
             {{3, 200}},
             {{301, 197}},
             {{1, 9001}},
             {{4, 9001}},
             {{2, 66001}},
             {{3, 0}}});
}

TEST_P(CpuSchedules, RowsHaveSegmentsWithWeightsOfTheirOwn) {
  const Value x = g_.input("x", f32, {b_, m_, n_});
  const Value centred = x - mean(x, {1, 2}, keep_dims);
  g_.output("y", sigmoid(centred * g_.input("w", f32, {m_, 1})));
  check(g_, {{{2, 3, 49}, {3, 1}}, {{7, 5, 1001}, {5, 1}}, {{1, 2, 66001}, {2, 1}}});
}

TEST_P(CpuSchedules, ColumnsAreReducedInStripsOrSplit) {
  const Value x = g_.input("x", f32, {b_, m_, n_});
  g_.output("y", relu(layer_norm(x, 1)));
  g_.output("peak", max(x, 1));
  check(
      g_,
      {{{2, 7, 33}}, {{5, 9, 49}}, {{1, 1501, 50}}, {{2, 701, 72}}, {{1, 11, 4101}}, {{3, 0, 5}}});

  Graph sums;
  sums.output("total", sum(sums.input("x", f32, {sums.dim("m"), sums.dim("n")}), 0));
  check(sums, {{{9001, 9}}, {{17, 4099}}});
}

TEST_P(CpuSchedules, RowsAndColumnsAreReducedOverOneRead) {
  const Value x = g_.input("x", f32, {m_, n_});
  const Value scaled = x * g_.input("scale", f32, {m_, 1});
  g_.output("y", softmax(scaled));
  g_.output("total", sum(scaled * x, 0));
  g_.output("peak", max(x, 0));
  Calls calls;
  for (const auto& [m, n] : {std::pair{3, 5}, {60, 0}, {48, 1}, {49, 301}, {801, 32}, {901, 75}}) {
    calls.push_back({{m, n}, {m, 1}});
  }
  check(g_, calls);
  check(g_, {calls[3]}, Lay::shifted);
  check(g_, {calls[3]}, Lay::sliced);
}

TEST_P(CpuSchedules, TransposesGoThroughTiles) {
  const Value x = g_.input("x", f32, {b_, m_, n_});
  g_.output("z", x + cast(transpose(g_.input("y", f16, {n_, b_, m_}), {1, 2, 0}), f32));
  check(g_, {{{2, 17, 33}, {33, 2, 17}}, {{2, 131, 301}, {301, 2, 131}}, {{3, 2, 50}, {50, 3, 2}}});
}

TEST_P(CpuSchedules, ALargeTileOnTheStackLeavesTheLoopsAroundItAlone) {
  g_.output("y", transpose(g_.input("x", f32, {b_, 16, m_, n_}), {0, 2, 3, 1}));
  check(g_, {{{1, 16, 8, 8}}, {{2, 16, 40, 40}}});
}

TEST_P(CpuSchedules, RowsWithGapsBetweenThemAreReadInVectors) {
  const Value x = g_.input("x", f32, {m_, n_});
  g_.output("twice", x + x);
  g_.output("rows", sum(x, 1));
  g_.output("columns", sum(x, 0));

  // Each of five rows is 0 to 36, and is followed by 37 to 39.
  std::vector<float> elements(std::size_t{5} * 40);
  std::ranges::generate(elements, [i = 0]() mutable { return static_cast<float>(i++ % 40); });
  const Tensor view = Tensor::wrap(device(), f32, {5, 37}, elements.data(), {40, 1});
  const Tensors results = compile(g_, device()).run({{"x", view}});
  EXPECT_EQ(results.at("twice").to_vector<float>()[4 * 37 + 36], 72);
  EXPECT_EQ(results.at("rows").to_vector<float>(), std::vector<float>(5, 666));
  EXPECT_EQ(results.at("columns").to_vector<float>()[36], 180);
}

TEST_P(CpuSchedules, AMatmulRunsWhatFollowsItOnEachTile) {
  const Dim k = g_.dim("k");
  const Value x = g_.input("x", f32, {b_, m_, k});
  const Value product = matmul(x, g_.input("w", f32, {k, n_}));
  const Value active = gelu(product + g_.input("bias", f32, {n_}));
  g_.output("y", active + g_.input("r", f32, {b_, m_, n_}));

  const auto call = [](std::int64_t b, std::int64_t m, std::int64_t n, std::int64_t depth) {
    return std::vector<reference::Sizes>{{b, m, depth}, {depth, n}, {n}, {b, m, n}};
  };
  // Ragged tiles, nothing to add up, two slices of the depth, and work for several threads.
  const Calls calls = {call(1, 1, 1, 1), call(2, 7, 65, 3),    call(1, 5, 70, 0),
                       call(0, 3, 4, 2), call(1, 9, 130, 800), call(3, 67, 200, 16)};
  EXPECT_EQ(check(g_, calls), 1);
  check(g_, {calls[1]}, Lay::shifted);
  check(g_, {calls[1]}, Lay::scattered);
}

TEST_P(CpuSchedules, AMatmulThatIsReadTwiceOrOutOfOrderHasNoEpilogue) {
  const Value x = g_.input("x", f64, {m_, m_});
  const Value kept = matmul(x, x);
  const Value transposed = matmul(kept, x);
  g_.output("kept", kept);
  g_.output("y", relu(kept) * transpose(transposed, {1, 0}) + transposed + matmul(x, x + 1));
  check(g_, {{{7, 7}}, {{70, 70}}});
}

TEST_P(CpuSchedules, AttentionTakesItsKeysInChunks) {
  for (const support::AttentionCase& each :
       std::vector<support::AttentionCase>{{.type = "f32", .size = 88, .masked = "scores + bias"},
                                           {.type = "f32",
                                            .size = 8,
                                            .group = 3,
                                            .masked = "where(column <= row, scores, -inf)"}}) {
    EXPECT_LE(
        check(Graph::from_text(each.text()), {each.shapes(1, 101, 7), each.shapes(1, 1, 300)}), 2);
  }
}

INSTANTIATE_TEST_SUITE_P(Narrower, CpuSchedules, ::testing::Values(1, 2, 4));

}  // namespace
}  // namespace braze::testing
