#include <algorithm>
#include <cmath>

#include "graph/attention.h"
#include "graph/helpers.h"
#include "graph/passes/rewrites.h"
#include "graph/shape.h"
#include "support/attention_graphs.h"

namespace braze::graph {
namespace {

constexpr std::int64_t largest_head = 256;

Graph simplified(const Graph& graph) {
  return simplify(graph, reference::evaluate);
}

Graph prepared(const std::string& text) {
  return simplified(specialize(parse_graph(text), nullptr));
}

/// Booleans of which the first few are false, or else 0 and halves. Even bf16 then holds their
/// matmuls exactly, so it makes no difference that attention does not round those.
reference::Arrays inputs_for(const Graph& graph, const std::vector<reference::Sizes>& shapes) {
  reference::Arrays inputs;
  for (const InputPort& port : graph.inputs) {
    const reference::Sizes& shape = shapes[inputs.size()];
    const DType type = graph[port.node].type;
    std::vector<double> values(reference::element_count(shape));
    for (int i = 0; i < std::ssize(values); ++i) {
      values[i] =
          type == boolean ? static_cast<double>(i > 6 && i % 3 != 0) : (i * i % 17 % 3 - 1) / 2.0;
    }
    inputs.emplace(port.name, reference::Array::from_doubles(type, shape, values));
  }
  return inputs;
}

void expect_same_results(const Graph& before, const Graph& after,
                         const std::vector<reference::Sizes>& shapes, double error) {
  const reference::Arrays inputs = inputs_for(before, shapes);
  const reference::Arrays actual = reference::run(after, inputs);
  for (const auto& [name, array] : reference::run(before, inputs)) {
    EXPECT_TRUE(std::ranges::equal(array.to_doubles(), actual.at(name).to_doubles(),
                                   [&](double a, double b) { return std::abs(a - b) <= error; }))
        << name << " of\n"
        << to_text(after);
  }
}

TEST(FindAttention, ReadsViewsWhereTheyLieAndKeepsTheValues) {
  for (const auto& cases : {support::attention_cases(), support::attention_variations()}) {
    for (const support::AttentionCase& each : cases) {
      const Graph before = prepared(each.text());
      const Graph after = simplified(find_attention(before, largest_head));
      ASSERT_EQ(count_nodes<Attention>(after), 1) << to_text(before);
      EXPECT_EQ(
          count_nodes<Matmul>(after) + count_nodes<Transpose>(after) + count_nodes<Slice>(after), 0)
          << to_text(after);
      expect_same_results(before, after, each.shapes(2, 3, 5), 2e-3);
      expect_same_results(before, after, each.shapes(1, 4, 2), 2e-3);
    }
  }
}

TEST(FindAttention, StoresNoMaskThatIsMadeOfPositions) {
  const auto reads = [](const std::string& masked) {
    const Graph graph =
        find_attention(prepared(support::AttentionCase{.masked = masked}.text()), largest_head);
    const Node& node = *std::ranges::find_if(graph.nodes, &Node::as<Attention>);
    std::vector<std::string> sizes;
    for (const int operand : node.as<Attention>()->operation->reads) {
      sizes.push_back(to_string(product(graph[node.operands[operand]].shape)));
    }
    return join(sizes);
  };
  EXPECT_EQ(reads("where(broadcast_to(keep, [b, 1, s, t]) & (0 <= row), scores, -inf)"), "b*t");
  EXPECT_EQ(reads("scores + where(column <= row, fill(f16[], 0), -inf)"), "");
}

// As the TorchScript exporter writes scaled_dot_product_attention for a model in f16.
TEST(FindAttention, WidensQueriesAndKeysIfTheResultIsWide) {
  const Graph before = prepared(R"(braze graph 1 dim s
    input q: f16[2, s, 8] input k: f16[2, s, 8] input v: f16[2, s, 8]
    scores = cast(matmul(q * 0.5, k * 0.5, b_transposed), f32)
    output y = matmul(softmax(scores, -1), cast(v, f32)))");
  const Graph after = simplified(find_attention(before, largest_head));
  EXPECT_EQ(count_nodes<Attention>(after), 1);
  expect_same_results(before, after, {{2, 5, 8}, {2, 5, 8}, {2, 5, 8}}, 2e-3);
}

// As GPT-OSS has it, which subtracts the max itself first.
TEST(FindAttention, TakesSinksInSixteenBits) {
  const Graph before = prepared(R"(braze graph 1 dim s
    input q: f16[2, s, 8] input k: f16[2, s, 8] input v: f16[2, s, 8] input sinks: f16[2, 1, 1]
    all = concatenate([matmul(q, k, b_transposed), broadcast_to(sinks, [2, s, 1])], 2)
    p = softmax(all - max(all, [2], keep_dims), -1)
    output y = matmul(slice(p, 2, 0, s, 1), v))");
  const Graph after = simplified(find_attention(before, largest_head));
  EXPECT_EQ(count_nodes<Attention>(after), 1);
  expect_same_results(before, after, {{2, 5, 8}, {2, 5, 8}, {2, 5, 8}, {2, 1, 1}}, 2e-3);
}

TEST(FindAttention, LeavesWhatOnlyLooksLikeIt) {
  for (const char* weights : {"p * p", "p + 1"}) {
    const Graph graph = prepared(support::AttentionCase{.weights = weights}.text());
    EXPECT_EQ(count_nodes<Attention>(find_attention(graph, largest_head)), 0) << weights;
  }
}

TEST(FindAttention, SaysWhyItStoresTheScores) {
  const auto why = [](const std::string& text) {
    const Graph graph = prepared(text);
    EXPECT_EQ(count_nodes<Attention>(find_attention(graph, largest_head)), 0) << text;
    const auto reasons = unfused_attention(graph, largest_head);
    return reasons.size() == 1 ? reasons.begin()->second : "";
  };
  EXPECT_TRUE(why(support::AttentionCase{.size = 264}.text()).ends_with("no constant size"));
  EXPECT_TRUE(why(support::AttentionCase{}.text() + " output z = p").ends_with("reads them"));
  EXPECT_TRUE(why(support::AttentionCase{.type = "f64"}.text()).ends_with("16-bit type"));
}

TEST(MergeMatmuls, JoinsSiblingsAndTakesTheirBiases) {
  const auto constant = [](const reference::Sizes& shape) {
    return format("constant(f32[{}], [{}])", join(shape), join(counting(shape).to_doubles()));
  };
  for (const bool transposed : {false, true}) {
    const auto product = [&](std::int64_t width) {
      return transposed ? format("matmul(x, {}, b_transposed)", constant({width, 3}))
                        : format("matmul(x, {})", constant({3, width}));
    };
    const Graph before =
        prepared(format("braze graph 1 dim m input x: f32[m, 3] output a = {} + {} output b = {} "
                        "output c = {} + {} "
                        "output d = {} + {}",
                        product(8), constant({8}), product(16), constant({5}), product(5),
                        product(24), constant({1})));
    const Graph after = simplified(merge_matmuls(before, std::array{f32}));
    EXPECT_EQ(count_nodes<Matmul>(after), 2);
    EXPECT_EQ(count_nodes<Pointwise>(after), 3);
    expect_same_results(before, after, {{4, 3}}, 0);
  }
}

}  // namespace
}  // namespace braze::graph
