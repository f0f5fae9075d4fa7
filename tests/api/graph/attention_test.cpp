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

reference::Arrays noise_for(const std::string& text, const std::vector<reference::Sizes>& shapes) {
  const graph::Graph graph = graph::parse_graph(text);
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

/// Leaves each kernel that has a variant of this family with the first of those alone.
plan::Compiled with_only(const std::string& family, plan::Compiled compiled) {
  std::vector<int> firsts;
  for (plan::Kernel& kernel : compiled.plan.kernels) {
    const auto kept = std::ranges::find_if(
        kernel.variants, [&](const plan::Variant& each) { return each.name.starts_with(family); });
    const bool has_one = kept != kernel.variants.end();
    firsts.push_back(has_one ? static_cast<int>(kept - kernel.variants.begin()) : 0);
    if (has_one) {
      kernel.variants = {*kept};
    }
  }
  compiled.code = [firsts, code = compiled.code](int kernel, int variant) {
    return code(kernel, firsts[kernel] + variant);
  };
  return compiled;
}

/// The device's own, with only two compute units, so that small calls take the variants for large
/// ones. It may have another's matrix instructions, which it then runs by the plain lowering.
device::Target small_target(device::Target target, const char* instructions = nullptr) {
  target.compute_units = 2;
  if (instructions != nullptr && !target.is_cpu()) {
    target.unit_shared_bytes = std::min<std::int64_t>(target.block_shared_bytes, 228 << 10);
    target.matrix_instructions = device::named_target(instructions).matrix_instructions;
  }
  return target;
}

/// A software OpenCL device takes only the one for long rows.
std::string fault_in_variants(const std::string& text, const reference::Arrays& inputs,
                              const Device& device, const device::Target& target) {
  const auto planner = [&](const graph::Graph& graph, const graph::Sample* call) {
    const plan::Compiled compiled = EachVariant::planner_for(target)(graph, call);
    const bool takes_one = target.dialect == device::Dialect::opencl && is_thinned("opencl");
    return takes_one ? with_only("attention long", compiled) : compiled;
  };
  return EachVariant(graph::parse_graph(text), device, planner).fault_in(inputs);
}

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

  for (const char* model : models) {
    for (const support::AttentionCase& each : cases) {
      const std::string text = each.text();
      const reference::Arrays inputs = noise_for(text, each.shapes(1, 256, 270));
      EXPECT_EQ(fault_in_variants(text, inputs, device(), small_target(target(), model)), "")
          << text;
    }
  }
}

/// Of two heads of 32. The probabilities are a formula on `exponent` and `mask`.
struct Gradients {
  DType type;
  std::string probabilities;

  std::string text() const {
    return format(R"(braze graph 1 dim s, t
      input q: {0}[1, 2, s, 32] input k: {0}[1, 2, t, 32] input v: {0}[1, 2, t, 32]
      input dy: {0}[1, 2, s, 32] input log_total: f32[1, 2, s, 1] input expected: f32[1, 2, s, 1]
      input mask: f32[s, t]
      exponent = matmul(cast(q, f32), cast(k, f32), b_transposed) * 0.125 - log_total
      p = {1}
      ds = p * (matmul(cast(dy, f32), cast(v, f32), b_transposed) - expected) * 0.125
      output dq = matmul(cast(ds, {0}), k)
      output dk = matmul(cast(ds, {0}), q, a_transposed)
      output dv = matmul(cast(p, {0}), dy, a_transposed))",
                  type, probabilities);
  }

  static std::vector<reference::Sizes> shapes(std::int64_t s, std::int64_t t) {
    return {{1, 2, s, 32}, {1, 2, t, 32}, {1, 2, t, 32}, {1, 2, s, 32},
            {1, 2, s, 1},  {1, 2, s, 1},  {s, t}};
  }
};

void edit(reference::Array& array, const std::function<double(std::int64_t, double)>& change) {
  std::vector<double> values = array.to_doubles();
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = change(i, values[i]);
  }
  array = reference::Array::from_doubles(array.type, array.shape, values);
}

TEST_P(Programs, TheGradientsOfAttentionStoreNoScores) {
  for (const DType type : {f16, f32}) {
    const Gradients causal{type, "where(iota(i64[t], 0) <= iota(i64[s, 1], 0), exp(exponent), 0)"};
    const Graph graph = Graph::from_text(causal.text());
    const Program program = compile(graph, device());
    expect_reference_results(program, graph,
                             {Gradients::shapes(70, 131), Gradients::shapes(260, 200)});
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

TEST_P(Programs, TheGradientsOfAttentionHeedAMaskInMemory) {
  const std::string text = Gradients{f16, "exp(exponent + mask)"}.text();
  reference::Arrays inputs = noise_for(text, Gradients::shapes(264, 272));
  // It is open, then a bias for some rows, and then hides the keys.
  edit(inputs["mask"], [](std::int64_t i, double bias) {
    return i % 272 >= 190 ? -HUGE_VAL : i % 272 >= 140 && i / 272 >= 200 ? bias : 0;
  });
  EXPECT_EQ(fault_in_variants(text, inputs, device(), small_target(target())), "");
}

TEST_P(Programs, AnInfiniteKeyOfF32SpoilsOnlyTheGradientsThatItMultiplies) {
  if (is_thinned(GetParam())) {
    GTEST_SKIP() << "PoCL takes half a minute to compile the products of parts";
  }
  const std::string text = Gradients{f32, "exp(exponent)"}.text();
  reference::Arrays inputs = noise_for(text, Gradients::shapes(70, 75));
  edit(inputs["q"], [](std::int64_t i, double x) { return i % 32 == 3 ? 1 : x; });
  edit(inputs["k"], [](std::int64_t i, double x) { return i == 7 * 32 + 3 ? -HUGE_VAL : x; });
  const device::Target with_parts = small_target(target(), "sm_80");
  EXPECT_EQ(fault_in_variants(text, inputs, device(), with_parts), "");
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
  const std::vector<double> rows =
      result(Graph::from_text(blind.text()), noise_for(blind.text(), blind.shapes(1, 4, 5)));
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

TEST_P(Programs, AScoreOrABiasMayMakeUpForAMaskThatASurveyHasLeftOut) {
  Head head{bf16, 384, 384};
  for (std::int64_t key = 100; key < head.keys; ++key) {
    head.bias[key] = -32768;
    std::fill_n(&head.v[key * Head::size], Head::size, 1);
  }
  head.q[5 * Head::size] = 1024;
  head.k[300 * Head::size] = 512;
  std::vector<const char*> forms = {
      "scores + where((column <= row) & (-1 < bias), fill(bf16[], 0), -32768)", "scores + bias",
      "scores + cast(column - row == 350, bf16) * 256 * 256 + bias"};
  forms.resize(is_thinned(GetParam()) ? 1 : forms.size());
  for (const char* masked : forms) {
    const std::string text = head.graph(masked).to_text();
    EXPECT_EQ(fault_in_variants(text, head.inputs(), device(), small_target(target())), "") << text;
  }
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
