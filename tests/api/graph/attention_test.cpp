#include <algorithm>
#include <cmath>

#include "api/graph/each_variant.h"
#include "graph/text/text.h"
#include "support/attention_graphs.h"

namespace braze::testing {
namespace {

/// A software OpenCL device takes only some.
std::vector<support::AttentionCase> thinned(std::vector<support::AttentionCase> cases,
                                            const std::string& backend) {
  if (is_thinned(backend)) {
    return {cases[0], cases[cases.size() - 3]};
  }
  return cases;
}

reference::Arrays noise_for(const graph::Graph& graph,
                            const std::vector<reference::Sizes>& shapes) {
  reference::Arrays inputs;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    inputs[graph.inputs[i].name] = noise(graph[graph.inputs[i].node].type, shapes[i]);
  }
  return inputs;
}

TEST_P(Programs, AttentionIsRightAtEveryLength) {
  std::vector<support::AttentionCase> cases = support::attention_cases();
  const std::string causal = "where(column <= row + size(i64[], t - s), scores, -inf)";
  cases.insert(
      cases.end(),
      {{.type = "f32", .size = 64, .masked = "scores + bias"},
       {.type = "f32", .size = 120, .group = 3, .masked = causal},
       {.type = "f32", .masked = "where(keep, scores, -inf)", .weights = "where(p != p, 0, p)"}});
  for (const support::AttentionCase& each : thinned(cases, GetParam())) {
    SCOPED_TRACE(each.text());
    const Graph graph = Graph::from_text(each.text());
    const Program program = compile(graph, device());
    // Edges of tiles, keys in pieces, no keys, and enough rows for the larger tile.
    expect_reference_results(
        program, graph,
        {each.shapes(2, 67, 131), each.shapes(1, 1, 1), each.shapes(1, 2, 700),
         each.shapes(2, 3, 0), each.shapes(each.size > 16 ? 1 : target().compute_units, 100, 3)});
    expect_reference_results(program, graph, {each.shapes(2, 5, 70)}, Lay::shifted);
    EXPECT_LE(program.kernel_count(), 3);
  }
}

/// Of all that a call on those shapes allocates.
std::size_t allocated_bytes(const Program& program, const std::vector<reference::Sizes>& shapes) {
  std::vector<Tensor> inputs;
  for (const Port& port : program.inputs()) {
    inputs.push_back(to_tensor(program.device(), noise(port.dtype, shapes[inputs.size()])));
  }
  std::size_t bytes = 0;
  const auto allocate = [&](DType type, const Extents& shape) {
    bytes += reference::element_count({shape.begin(), shape.end()}) * size_of(type);
    return Tensor::empty(program.device(), type, shape);
  };
  program.call(inputs, {.allocate = allocate});
  return bytes;
}

TEST_P(Programs, AttentionTakesAnyFormulaOnItsScoresAndStoresNone) {
  for (const support::AttentionCase& each : support::attention_variations()) {
    SCOPED_TRACE(each.text());
    const Graph graph = Graph::from_text(each.text());
    const Program program = compile(graph, device());
    expect_reference_results(program, graph, {each.shapes(2, 67, 75)});
    if (!is_thinned(GetParam())) {
      expect_reference_results(program, graph, {each.shapes(1, 1, 90)});
    }

    // One byte for each pair of a query and a key would be more than the slack.
    const std::size_t shorter = allocated_bytes(program, each.shapes(1, 256, 256));
    EXPECT_LE(allocated_bytes(program, each.shapes(1, 512, 512)), 2 * shorter + (64 << 10));
  }
}

// A device that lacks tensor cores runs their schedules by the plain lowering.
TEST_P(Programs, AttentionIsRightInEachVariantForTensorCores) {
  if (target().is_cpu()) {
    GTEST_SKIP() << "a CPU has no such schedule";
  }
  std::vector<support::AttentionCase> cases = support::attention_cases();
  cases.push_back(support::attention_variations()[0]);
  cases.push_back({.type = "f32", .size = 24, .masked = "where(column <= row, scores, -inf)"});
  std::vector<const char*> models = {"sm_80", "sm_90"};
  // PoCL takes minutes to compile the barriers in the branches of a warpgroup's kernel.
  if (GetParam() == "opencl") {
    models.pop_back();
  }
  if (is_thinned(GetParam())) {
    cases = {cases[1]};
  }

  device::Target equipped = target();
  equipped.unit_shared_bytes = std::min<std::int64_t>(equipped.block_shared_bytes, 228 << 10);
  equipped.compute_units = 2;
  for (const char* model : models) {
    equipped.matrix_instructions = device::named_target(model).matrix_instructions;
    const auto planner = [&](const graph::Graph& graph, const graph::Sample* call) {
      plan::Compiled compiled = EachVariant::planner_for(equipped)(graph, call);
      for (plan::Variant& variant : compiled.plan.kernels.back().variants) {
        const bool is_left_out = is_thinned(GetParam()) &&
                                 variant.name.find('x') != std::string::npos &&
                                 !variant.name.starts_with("attention long with runs");
        variant.condition = is_left_out ? 0 : variant.condition;
      }
      return compiled;
    };
    for (const support::AttentionCase& each : cases) {
      const graph::Graph graph = graph::parse_graph(each.text());
      EachVariant variants(graph, device(), planner);
      EXPECT_EQ(variants.fault_in(noise_for(graph, each.shapes(1, 256, 270))), "") << each.text();
    }
  }
}

TEST_P(Programs, TheGradientsOfAttentionStoreNoScores) {
  const auto shapes = [](std::int64_t s, std::int64_t t) -> std::vector<reference::Sizes> {
    return {{1, 2, s, 32}, {1, 2, t, 32}, {1, 2, t, 32}, {1, 2, s, 32}, {1, 2, s, 1}, {1, 2, s, 1}};
  };
  for (const DType type : {f16, f32}) {
    const Graph graph = Graph::from_text(format(R"(braze graph 1 dim s, t
      input q: {0}[1, 2, s, 32] input k: {0}[1, 2, t, 32] input v: {0}[1, 2, t, 32]
      input dy: {0}[1, 2, s, 32] input log_total: f32[1, 2, s, 1] input expected: f32[1, 2, s, 1]
      scores = matmul(cast(q, f32), cast(k, f32), b_transposed) * 0.125
      p = where(iota(i64[t], 0) <= iota(i64[s, 1], 0), exp(scores - log_total), 0)
      ds = p * (matmul(cast(dy, f32), cast(v, f32), b_transposed) - expected) * 0.125
      output dq = matmul(cast(ds, {0}), k)
      output dk = matmul(cast(ds, {0}), q, a_transposed)
      output dv = matmul(cast(p, {0}), dy, a_transposed))",
                                                type));
    const Program program = compile(graph, device());
    expect_reference_results(program, graph, {shapes(70, 131), shapes(260, 200)});
    EXPECT_EQ(program.kernel_count(), 2);
  }
}

TEST_P(Programs, TheGradientsOfAttentionAreWrittenIntoTheirConcatenation) {
  const Graph graph = Graph::from_text(R"(braze graph 1 dim b, s
    input q: f16[b, 2, s, 32] input k: f16[b, 2, s, 32] input v: f16[b, 2, s, 32]
    input dy: f16[b, 2, s, 32]
    p = exp(matmul(cast(q, f32), cast(k, f32), b_transposed) * 0.125 - 4)
    ds = cast(p * matmul(cast(dy, f32), cast(v, f32), b_transposed) * 0.125, f16)
    all = concatenate([matmul(ds, k), matmul(ds, q, a_transposed),
                       matmul(cast(p, f16), dy, a_transposed)], 0)
    output y = transpose(reshape(all, [3, b, 2, s, 32]), [1, 3, 0, 2, 4]))");
  const Program program = compile(graph, device());
  expect_reference_results(program, graph, {std::vector<reference::Sizes>(4, {2, 2, 70, 32})});
  EXPECT_EQ(program.kernel_count(), 2);
}

/// One head of 64, with everything 0 until a test sets it.
struct Head {
  static constexpr std::int64_t size = 64;

  Graph graph(const std::string& masked) const {
    return Graph::from_text(format(R"(braze graph 1 dim s, t
      input q: {0}[1, 1, s, 64] input k: {0}[1, 1, t, 64] input v: {0}[1, 1, t, 64] input bias: {0}[t]
      row = iota(i64[s, 1], 0) column = iota(i64[t], 0)
      scores = matmul(q, transpose(k, [0, 1, 3, 2])) * 0.125
      output y = matmul(softmax({1}, -1), v))",
                                   type, masked));
  }

  reference::Arrays inputs() const {
    const auto rows = [&](const std::vector<double>& values) {
      return reference::Array::from_doubles(type, {1, 1, std::ssize(values) / size, size}, values);
    };
    return {{"q", rows(q)},
            {"k", rows(k)},
            {"v", rows(v)},
            {"bias", reference::Array::from_doubles(type, {keys}, bias)}};
  }

  DType type;
  std::int64_t queries;
  std::int64_t keys;
  std::vector<double> q = std::vector<double>(queries * size);
  std::vector<double> k = std::vector<double>(keys * size);
  std::vector<double> v = std::vector<double>(keys * size);
  std::vector<double> bias = std::vector<double>(keys);
};

TEST_P(Programs, AttentionOfOneQueryMergesThePiecesOfManyKeys) {
  const Head head{f32, 1, 900};
  const reference::Sizes keys = {1, 1, head.keys, Head::size};
  check(head.graph("where(100 <= column, scores + bias, -inf)"),
        {{{1, 1, 1, Head::size}, keys, keys, {head.keys}}});
}

TEST_P(Programs, ARowThatSeesNoKeyIs0OnlyIfAllItsProbabilitiesAreChosenAway) {
  // The first three rows see no key. The first keeps none of its NaNs, and the others some.
  const support::AttentionCase blind = {.type = "f32",
                                        .masked = "where(column + 2 < row, scores, -inf)",
                                        .weights = "where(column < row, p * 2, 0)"};
  const graph::Graph graph = graph::parse_graph(blind.text());
  const std::vector<double> rows =
      result(Graph::from_text(blind.text()), noise_for(graph, blind.shapes(1, 4, 5)));
  const std::size_t width = rows.size() / 4;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    EXPECT_EQ(rows[i] == 0, i < width) << i;
    EXPECT_EQ(std::isnan(rows[i]), width <= i && i < 3 * width) << i;
  }
}

TEST_P(Programs, AScoreMayMakeUpForAVeryLowBias) {
  Head head{bf16, 1, 128};
  head.q[0] = 1024;
  for (std::int64_t key = 64; key < head.keys; ++key) {
    head.k[key * Head::size] = 512;
    head.bias[key] = -32768;
    std::fill_n(&head.v[key * Head::size], Head::size, 1);
  }
  EXPECT_EQ(result(head.graph("scores + bias"), head.inputs()), std::vector<double>(Head::size, 1));
}

TEST_P(Programs, AScoreMayJumpFarAboveTheEarlierOnes) {
  if (!target().has_tensor_maps) {
    GTEST_SKIP() << "only warpgroups try the row maxes of earlier tiles";
  }
  Head head{f16, 200, 1100};
  for (std::int64_t query = 0; query < head.queries; ++query) {
    head.q[query * Head::size] = static_cast<double>(query % 50) / 8;
  }
  for (std::int64_t key = 0; key < head.keys; ++key) {
    head.k[key * Head::size] = key % 150 == 149 ? static_cast<double>(key) / 10 : 0;
    head.v[key * Head::size + key % Head::size] = 1;
  }
  EachVariant variants(graph::parse_graph(head.graph("scores").to_text()), device(),
                       EachVariant::planner_for(target()));
  EXPECT_EQ(variants.fault_in(head.inputs()), "");
}

TEST_P(Programs, VeryLowBiasesKeepTheirOrder) {
  Head head{bf16, 1, 2};
  head.bias = {-0.9e30, -1.1e30};
  std::fill_n(head.v.begin(), Head::size, 1);
  EXPECT_EQ(result(head.graph("scores + bias"), head.inputs()), std::vector<double>(Head::size, 1));
}

TEST_P(Programs, EqualHugeScoresShareTheAttention) {
  Head head{f16, 1, 128};
  std::ranges::fill(head.q, 40'000);
  std::ranges::fill(head.k, 12'344);
  std::fill_n(head.v.begin(), 32 * Head::size, 4);
  EXPECT_EQ(result(head.graph("scores"), head.inputs()), std::vector<double>(Head::size, 1));
}

TEST_P(Programs, TheValueOfAHiddenKeyMayHoldAnything) {
  // The longer keys are split into pieces on a GPU.
  for (const std::int64_t keys : {70, 700}) {
    if (keys > 70 && is_thinned(GetParam())) {
      break;
    }
    Head head{f16, 40, keys};
    std::ranges::fill(head.v, 3);
    head.v[33 * Head::size + 5] = INFINITY;
    head.v[(keys - 1) * Head::size] = NAN;
    head.bias[33] = head.bias[keys - 1] = -HUGE_VAL;
    std::vector<double> expected(head.q.size(), 3);
    EXPECT_EQ(result(head.graph("scores + bias"), head.inputs()), expected);

    for (std::int64_t query = 33; query < head.queries; ++query) {
      expected[query * Head::size + 5] = INFINITY;
    }
    EXPECT_EQ(result(head.graph("where(column <= row, scores, -inf)"), head.inputs()), expected);
  }
}

TEST_P(Programs, AnInfiniteKeyOrValueOfF32GivesNoNaN) {
  Head head{f32, 130, 130};
  std::ranges::fill(head.q, 1);
  head.k[7 * Head::size] = -HUGE_VAL;
  head.v[9 * Head::size] = HUGE_VAL;
  std::vector<double> expected(head.q.size());
  for (std::int64_t query = 0; query < head.queries; ++query) {
    expected[query * Head::size] = HUGE_VAL;
  }
  EXPECT_EQ(result(head.graph("scores"), head.inputs()), expected);
}

TEST_P(Programs, AHiddenKeyMayHoldAnything) {
  for (const DType type : {f32, f16}) {
    const support::AttentionCase masked = {.type = format("{}", type),
                                           .masked = "where(keep, scores, -inf)"};
    const std::vector<reference::Sizes> shapes = masked.shapes(1, 1, 2);
    // Each row has the keys and then the values.
    std::vector<double> kv(reference::element_count(shapes[1]), 3);
    std::fill_n(kv.begin(), 2 * masked.size, NAN);
    EXPECT_EQ(
        result(Graph::from_text(masked.text()),
               {{"q", noise(type, shapes[0])},
                {"kv", reference::Array::from_doubles(type, shapes[1], kv)},
                {"mask", reference::Array::from_doubles(boolean, shapes[2], std::vector{0.0, 1.0})},
                {"bias", noise(type, shapes[3])}}),
        std::vector<double>(shapes[0][2], 3));
  }
}

}  // namespace
}  // namespace braze::testing
