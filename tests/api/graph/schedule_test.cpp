// Sizes that reach each family of schedules, and the edges between their variants.
#include <atomic>
#include <cmath>
#include <set>

#include "api/graph/program_fixture.h"
#include "api/graph/program_state.h"
#include "support/temporary_cache.h"
#include "symbolic/facts.h"

namespace braze::testing {
namespace {

using Calls = std::vector<std::vector<reference::Sizes>>;

/// Some inputs of [m, n], and then some of [n].
struct Rows : Graph {
  Dim m = dim("m");
  Dim n = dim("n");

  Value matrix(const std::string& name, DType type = bf16) {
    return cast(input(name, type, {m, n}), f32);
  }
  Value vector(const std::string& name) { return cast(input(name, bf16, {n}), f32); }
  void narrow_output(const std::string& name, const Value& value) {
    output(name, cast(value, bf16));
  }

  static Calls calls(const std::vector<reference::Sizes>& shapes, int matrices = 1) {
    Calls calls;
    for (const reference::Sizes& shape : shapes) {
      calls.emplace_back(matrices, shape).push_back({shape[1]});
    }
    return calls;
  }
};

/// A thinned device gets every `stride`th of a long list.
std::vector<reference::Sizes> thinned(std::vector<reference::Sizes> shapes,
                                      const std::string& backend, int stride) {
  if (is_thinned(backend)) {
    std::erase_if(shapes, [&, seen = 0](const auto&) mutable { return seen++ % stride != 0; });
  }
  return shapes;
}

TEST_P(Programs, SoftmaxIsRightNearEachEdge) {
  std::vector<reference::Sizes> shapes;
  for (std::int64_t edge = 8; edge <= 1 << 19; edge *= 2) {
    for (const std::int64_t width :
         {edge - 1, edge, edge + 1, edge + 8, edge * 3 / 2, edge * 3 / 2 + 7}) {
      shapes.push_back({edge < 4096 ? 9 : edge < 65536 ? 3 : 1, width});
    }
  }
  Rows g;
  g.narrow_output("y", softmax(g.matrix("x")));
  check(g, Rows::calls(thinned(shapes, GetParam(), 13)));
}

// These edges follow from the device, as from its shared memory, and need not be round numbers.
TEST_P(Programs, SoftmaxIsRightOnBothSidesOfEachVariantsLimit) {
  Graph g;
  g.output("y", softmax(g.input("x", f32, {3, g.dim("n")})));
  const Program program = compile(g, device());
  const plan::Plan plan = ProgramAccess::state(program).dispatcher().plans().at(0).plan;
  const plan::Kernel& kernel = plan.kernels.at(0);
  ASSERT_EQ(to_string(plan.steps.at(0).sizes[0]), "n");

  std::set<std::int64_t> limits;
  for (const plan::Variant& variant : kernel.variants) {
    limits.insert(sym::Facts(variant.condition).bounds(kernel.sizes[0]).upper);
  }
  Calls calls;
  // A software OpenCL device gets the greatest, which is that of its shared memory.
  for (auto limit = limits.lower_bound(1 << 21);
       limit != limits.begin() && (calls.empty() || !is_thinned(GetParam()));) {
    --limit;
    for (const std::int64_t width : {*limit / 8 * 8, *limit, *limit + 1}) {
      calls.push_back({{3, width}});
    }
  }
  ASSERT_FALSE(calls.empty());
  expect_reference_results(program, g, calls);
}

TEST_P(Programs, ManyRowsAreNormalisedAtEveryWidth) {
  std::vector<reference::Sizes> shapes;
  const bool is_gpu = GetParam() != "cpu" && GetParam() != "opencl";
  for (const std::int64_t width :
       {197, 3, 16, 1001, 1, 7, 8, 13, 31, 33, 64, 100, 255, 768, 4096, 20001, 32768}) {
    if (is_gpu || shapes.size() < 3) {
      shapes.push_back({1'100'000 / width + 1, width});
    }
  }
  Rows g;
  const Value x = g.matrix("x");
  g.narrow_output("y", layer_norm(x) * g.vector("w"));
  g.output("largest", max(x, -1));
  check(g, Rows::calls(shapes));
}

TEST_P(Programs, RowsThatSharedMemoryCannotHoldArePartlyReadAgain) {
  const std::int64_t held = std::min<std::int64_t>(target().block_shared_bytes, 128 << 10) / 8 *
                            target().max_cluster_blocks;
  const std::int64_t rows = target().compute_units / 2 / target().max_cluster_blocks + 1;
  Rows g;
  g.output("y", layer_norm(g.input("x", target().has_f64 ? f64 : f32, {g.m, g.n})));
  check(g, Rows::calls({{rows, held * 3 / 2 + 8}, {rows, held + 3}}));
}

TEST_P(Programs, ViewsThatStartOneElementInGiveTheSameValues) {
  Rows g;
  const Value sum = g.matrix("x") + g.matrix("r");
  const Value w = g.vector("w");
  g.narrow_output("y", layer_norm(sum) * w);
  check(g, Rows::calls({{5, 1024}, {3, 1001}, {2, 40000}}, 2), Lay::shifted);

  Rows pointwise;
  const Value x = pointwise.matrix("x");
  pointwise.narrow_output("y", x + pointwise.vector("b"));
  check(pointwise, Rows::calls({{5, 1024}, {7, 37}}), Lay::shifted);
}

TEST_P(Programs, RowsWithGapsBetweenThemGiveTheSameValues) {
  Rows g;
  const Value normalised = layer_norm(g.matrix("x"));
  g.narrow_output("y", normalised * g.vector("w"));
  const std::vector<reference::Sizes> shapes = {{5, 64},   {6, 128},  {9, 504},    {4, 1024},
                                                {3, 4096}, {2, 8192}, {3, 20'000}, {2, 80'000}};
  check(g, Rows::calls(thinned(shapes, GetParam(), 3)), Lay::sliced);

  Rows pointwise;
  const Value x = pointwise.matrix("x");
  pointwise.narrow_output("y", x + pointwise.vector("b"));
  check(pointwise, Rows::calls({{5, 1024}, {8, 40}, {7, 37}}), Lay::sliced);

  Rows columns;
  columns.output("sums", sum(abs(columns.matrix("x")), 0));
  check(columns, {{{33, 264}}, {{4000, 16}}}, Lay::sliced);
}

TEST_P(Programs, VectorsMayStraddleRowsAndParts) {
  Rows g;
  const Value x = g.input("x", bf16, {g.m, g.n});
  const Dim half = g.n / 2;
  const Value transposed = concatenate({-slice(x, 1, half, g.n), slice(x, 1, 0, half)}, 1);
  g.output("y", gelu(transposed + g.input("b", bf16, {g.n})));
  g.output("gated", slice(x, 1, 0, half) * slice(x, 1, half, 2 * half));
  check(g, Rows::calls({{37, 64}, {37, 3071}, {101, 50}, {300, 3}, {1, 1}}));
}

TEST_P(Programs, ShortAxesAreUnrolledAndMovedAsWholeVectors) {
  Graph g;
  const Dim m = g.dim("m");
  const Dim n = g.dim("n");
  const Value points = g.input("points", f32, {n, 3});
  const Value pairs = g.input("pairs", f16, {n, 2});
  const Value gaps = expand_dims(g.input("others", f32, {m, 3}), 1) - points;
  g.output("distances", sqrt(sum(gaps * gaps, -1)));
  g.output("units", points * rsqrt(sum(points * points, -1, keep_dims)));
  g.output("planes", transpose(-points, {1, 0}));
  g.output("swapped", concatenate({narrow(pairs, 1, 1, 1), -narrow(pairs, 1, 0, 1)}, 1));
  g.output("evens", slice(reshape(pairs, {-1}), 0, 0, 2 * n, 2));
  check(g, {{{1024, 3}, {1024, 2}, {37, 3}}, {{1001, 3}, {1001, 2}, {2, 3}}});
}

TEST_P(Programs, SymbolicAxesMayTurnOutShort) {
  Rows g;
  const Value x = g.matrix("x");
  g.output("y", softmax(x * g.vector("w")));
  check(g, Rows::calls(thinned({{6001, 3}, {9000, 2}, {5000, 4}}, GetParam(), 3)));
}

TEST_P(Programs, IndicesThatAreArithmeticAreNotStored) {
  Rows g;
  const Value x = g.input("x", f16, {g.m, g.n});
  const Value doubled = take(x, floor_divide(g.arange(2 * g.n), 2), 1);
  const Value reflected = call_op("pad", {doubled, 1, 3, 2, 0, "reflect"});
  g.output("y", call_op("pad", {call_op("flip", {reflected, 1}), 0, 1, 2, 0, "edge"}));
  g.output("z", call_op("pad", {-doubled, 1, 3, 5, 0, "edge"}));
  check(g, {{{9, 64}}, {{7, 101}}, {{3, 1}}});

  const Program program = compile(g, device());
  run(program, {{"x", noise(f16, {9, 64})}});
  EXPECT_LE(program.kernel_count(), 2);
  EXPECT_THROW(run(program, {{"x", noise(f16, {0, 64})}}), Error);
}

TEST_P(Programs, TheFirstOfEqualExtremesIsFoundInOnePass) {
  for (const DType type : {f16, i32}) {
    Rows g;
    const Value x = cast(round(g.matrix("x") * 2), type);
    g.output("along", argmax(x, 1));
    g.output("across", argmin(x, 0));
    check(g, Rows::calls(thinned({{3, 70001}, {3000, 40}, {40, 20000}}, GetParam(), 2)));
  }
}

TEST_P(Programs, RoundedQuotientsOfARowAreExact) {
  // Halves and their neighbours, times a scale that makes each product round.
  constexpr std::int64_t width = 512;
  const std::vector<double> scales = {0.3, -1.9999999, 7e-39, 1e-30, 3e35, 0, -0.0, HUGE_VAL};
  std::vector<double> values;
  for (const double scale : scales) {
    for (int i = 0; i < width; ++i) {
      const double half = std::floor(i / 4.0) - 64.5;
      values.push_back(half * (std::isnormal(scale) ? scale : 1) * (1 + (i % 4 - 1) * 0x1p-24));
    }
  }

  Rows g;
  const Value scale = max(g.input("scales", f32, {g.m, g.n}), 1, keep_dims);
  g.output("y", round(g.input("x", f32, {g.m, g.n}) / scale));
  std::vector<double> repeated;
  for (const double each : scales) {
    repeated.insert(repeated.end(), width, each);
  }
  const reference::Sizes shape = {std::ssize(scales), width};
  const std::vector<double> quotients =
      result(g, {{"x", reference::Array::from_doubles(f32, shape, values)},
                 {"scales", reference::Array::from_doubles(f32, shape, repeated)}});
  for (std::size_t i = 0; i < values.size(); ++i) {
    ASSERT_EQ(quotients[i],
              std::nearbyint(static_cast<float>(values[i]) / static_cast<float>(repeated[i])))
        << i;
  }
}

TEST_P(Programs, StatisticsMayBeStoredBesideAnyNorm) {
  for (const int axis : {0, 1}) {
    Rows g;
    const Value x = g.matrix("x");
    const Value peak = max(x, axis, keep_dims);
    g.output("first", sum(x - peak, 1 - axis));
    const Value scale = rsqrt(mean(x * x, axis, keep_dims));
    g.output("y", x * scale);
    g.output("scale", scale);
    const Value shift = peak * 2;
    g.output("z", g.matrix("other") - shift + sum(sum(x - peak, 1 - axis), 0));
    g.output("shift", shift);
    check(g, Rows::calls({{37, 64}}, 2));
  }
}

TEST_P(Programs, ShortColumnsStayInRegisters) {
  Graph g;
  g.output("y", softmax(g.input("x", f32, {g.dim("m"), g.dim("n")}), 0));
  const std::int64_t width = 128 * target().compute_units;
  check(g, {{{21, width}}, {{150, width / 4}}});
}

TEST_P(Programs, RowsAreGatheredAtOddWidths) {
  Graph g;
  const Value table = g.input("table", f16, {g.dim("v"), g.dim("n")});
  g.output("rows", take(table, g.input("ids", i64, {g.dim("m")})));
  check(g, {{{3, 101}, {50}}, {{3, 64}, {50}}, {{3, 5}, {50}}});
}

TEST_P(Programs, TransposesGoThroughTiles) {
  for (const DType type : {bf16, f32}) {
    Graph g;
    const Dim b = g.dim("b");
    const Dim m = g.dim("m");
    const Dim n = g.dim("n");
    const Value x = g.input("x", type, {b, m, n});
    g.output("z", x + transpose(g.input("y", type, {b, n, m}), {0, 2, 1}));
    check(g,
          {{{3, 72, 136}, {3, 136, 72}}, {{2, 67, 131}, {2, 131, 67}}, {{2, 3, 100}, {2, 100, 3}}});
  }
}

TEST_P(Programs, ColumnsAndMiddleAxesAreReduced) {
  Graph g;
  const Value x = cast(g.input("x", bf16, {g.dim("b"), g.dim("m"), g.dim("n")}), f32);
  g.output("y", cast(relu(layer_norm(x, 1)), bf16));
  for (const auto& shape : thinned({{1, 5000, 72},
                                    {3, 100, 768},
                                    {1, 9001, 50},
                                    {2, 7, 33},
                                    {1, 3000, 257},
                                    {1, 2500, 512}},
                                   GetParam(), 2)) {
    check(g, {{shape}});
  }
}

TEST_P(Programs, RowsAndColumnsAreReducedOverOneRead) {
  Rows g;
  const Value dy = g.matrix("dy");
  const Value x = g.matrix("x");
  const Value scaled = dy * g.vector("w");
  g.narrow_output("dx", scaled - x * mean(scaled * x, -1, keep_dims));
  g.narrow_output("dw", sum(dy * x, 0));
  g.output("peak", max(dy, 0));
  check(g,
        Rows::calls(
            thinned({{300, 768}, {5, 40}, {301, 1001}, {2500, 200}, {9, 4096}, {0, 128}, {3, 9000}},
                    GetParam(), 2),
            2));

  const Program program = compile(g, device());
  run(program,
      {{"dy", noise(bf16, {300, 768})}, {"x", noise(bf16, {300, 768})}, {"w", noise(bf16, {768})}});
  EXPECT_EQ(program.kernel_count(), 2);
}

TEST_P(Programs, SumsRunAlongAnyAxisInOneKernel) {
  for (const int axis : {1, 0}) {
    Rows g;
    const Value x = g.matrix("x");
    g.output("y", cumsum(abs(x), axis) * g.vector("w") - x);
    check(g, Rows::calls(thinned({{3, 70001},
                                  {37, 64},
                                  {5, 1000},
                                  {9000, 8},
                                  {2, 8192},
                                  {9001, 3},
                                  {1, 300000},
                                  {300, 33},
                                  {3, 70000},
                                  {0, 5}},
                                 GetParam(), 3)));
    check(g, Rows::calls({{70, 45}}), Lay::scattered);

    const Program program = compile(g, device());
    run(program, {{"x", noise(bf16, {37, 64})}, {"w", noise(bf16, {64})}});
    EXPECT_EQ(program.kernel_count(), 1);
  }
}

TEST_P(Programs, UpdatesThatMeetAreCombined) {
  for (const auto& [combine, type] :
       {std::pair(Combine::add, bf16), {Combine::add, i64}, {Combine::maximum, f32}}) {
    Graph g;
    const Dim m = g.dim("m");
    const Dim n = g.dim("n");
    const Value table = g.input("table", type, {g.dim("v"), n});
    const Value ids = g.input("ids", i64, {m, 1});
    g.output("y", scatter(table, ids, -g.input("rows", type, {m, n}), 0, combine));
    check(g,
          {{{5, 64}, {300, 1}, {300, 64}}, {{3, 37}, {50, 1}, {50, 37}}, {{3, 5}, {0, 1}, {0, 5}}});
  }
}

TEST_P(Programs, TheTunerTimesVariantsOnceForEachClassOfSizes) {
  const TemporaryCache cache;
  const auto timed = std::make_shared<std::atomic<int>>();
  Options tuning = options();
  tuning.tune = Tune::fast;
  tuning.log_to = [timed](std::string_view line) { *timed += line.starts_with("tuning variant"); };
  set_options(tuning);

  Rows g;
  g.narrow_output("y", softmax(g.matrix("x")));
  check(g, Rows::calls({{40, 640}}));
  const int once = *timed;
  EXPECT_GE(once, 2);

  check(g, Rows::calls({{40, 640}, {41, 640}, {42, 648}}));
  EXPECT_EQ(*timed, once) << "another program finds the winner in the cache";
  check(g, Rows::calls({{80, 640}}));
  EXPECT_GT(*timed, once);
}

TEST_P(Programs, IndependentTensorsShareALaunch) {
  Graph g;
  std::vector<reference::Sizes> shapes;
  reference::Arrays inputs;
  for (const std::int64_t size : {5000, 1, 0, 77, 4096}) {
    const std::string name = std::to_string(size);
    const Value x = g.input("x" + name, f32, {g.dim("n" + name)});
    g.output("y" + name, x * 0.9 + sqrt(abs(x)));
    shapes.push_back({size});
    inputs["x" + name] = noise(f32, {size});
  }
  check(g, {shapes});
  check(g, {shapes}, Lay::scattered);

  const Program program = compile(g, device());
  run(program, inputs);
  EXPECT_EQ(program.kernel_count(), target().is_cpu() ? 4 : 1);
}

}  // namespace
}  // namespace braze::testing
