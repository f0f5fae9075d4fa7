#include "graph/passes/rewrites.h"

#include <algorithm>

#include "base/format.h"
#include "graph/bias.h"
#include "graph/helpers.h"
#include "graph/passes/rebuild.h"
#include "graph/shape.h"
#include "support/cases.h"
#include "support/random_graph.h"
#include "symbolic/tape.h"

namespace braze::graph {
namespace {

/// What fusion relies on.
void expect_specialised(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    for (const NodeId id : node.operands) {
      const Shape& before = graph[id].shape;
      if (node.as<Pointwise>() != nullptr) {
        EXPECT_EQ(shape_text(before), shape_text(node.shape));
      }
      for (std::size_t axis = 0; node.as<Broadcast>() != nullptr && axis < before.size(); ++axis) {
        EXPECT_TRUE(before[axis] == 1 || before[axis] == node.shape[axis]);
      }
    }
  }
}

bool admits(const Graph& graph, const Sample& sample) {
  return std::ranges::all_of(
      graph.guards, [&](const sym::Expr& guard) { return sym::evaluate(guard, sample) != 0; });
}

Sample sizes(std::int64_t m, std::int64_t n) {
  return {{sym::symbol("m"), m}, {sym::symbol("n"), n}};
}

const char* const broadcasting = "dim m, n input x: f32[m] input y: f32[n] output z = x + y";

TEST(FindBias, TakesOnlyAStoredRowThatIsAddedToAMatmulWithNoOtherReader) {
  const auto has_bias = [](const std::string& outputs) {
    const Graph graph = specialize(parse(R"(dim m
        input x: f32[m, 4]  input w: f32[4, 6]  input b: f32[6]  input c: f32[m, 1]
        p = matmul(x, w) )" + outputs),
                                   nullptr);
    const auto matmul = std::ranges::find_if(graph.nodes, &Node::is_anchor) - graph.nodes.begin();
    return find_bias(graph, sole_users(graph), static_cast<NodeId>(matmul)).has_value();
  };
  EXPECT_TRUE(has_bias("output y = p + b"));
  EXPECT_TRUE(has_bias("output y = b + reshape(p, [1, m, 6])"));
  EXPECT_FALSE(has_bias("output y = p * b"));
  EXPECT_FALSE(has_bias("output y = p + c"));
  EXPECT_FALSE(has_bias("output y = p + exp(b)"));
  EXPECT_FALSE(has_bias("output y = p + b output z = -p"));
}

TEST(Specialize, PrefersEqualSizes) {
  const Sample ones = sizes(1, 1);
  for (const Sample* sample : {static_cast<const Sample*>(nullptr), &ones}) {
    const Graph graph = specialize(parse(broadcasting), sample);
    EXPECT_EQ(graph.nodes.size(), 3);
    EXPECT_TRUE(graph.requirements.empty());
    EXPECT_TRUE(admits(graph, sizes(7, 7)));
    EXPECT_FALSE(admits(graph, sizes(1, 7)));
    EXPECT_NE(graph.inputs[0].shape, graph.inputs[1].shape);
    expect_specialised(graph);
  }
}

TEST(Specialize, StretchesWhatTheSampleStretches) {
  for (const auto& [m, n] : {std::pair(1, 5), std::pair(0, 1)}) {
    const Sample sample = sizes(m, n);
    const Graph graph = specialize(parse(broadcasting), &sample);
    EXPECT_EQ(count_nodes<Broadcast>(graph), 1);
    EXPECT_TRUE(admits(graph, sample));
    EXPECT_TRUE(admits(graph, m == 1 ? sizes(1, 9) : sizes(9, 1)));
    expect_specialised(graph);
  }
}

TEST(Specialize, GivesAnIllegalCallAGraphThatRefusesOnlyIllegalCalls) {
  const Sample sample = sizes(2, 3);
  const Graph graph = specialize(parse(broadcasting), &sample);
  EXPECT_EQ(error_of([&] { reference::run(graph, {{"x", counting({4})}, {"y", counting({3})}}); }),
            "add: cannot broadcast [4] with [3]");
  EXPECT_TRUE(admits(graph, sample));
  EXPECT_FALSE(admits(graph, sizes(3, 3)));
  EXPECT_FALSE(admits(graph, sizes(1, 3)));
}

TEST(Specialize, StretchesASizeThatCannotEqualBothOfItsPartners) {
  const Graph graph =
      parse("dim m input x: f32[m] output a = x + iota(f32[2], 0) output b = x + iota(f32[3], 0)");
  EXPECT_FALSE(admits(specialize(graph, nullptr), sizes(1, 0)));

  const Sample sample = sizes(1, 0);
  EXPECT_EQ(reference::run(specialize(graph, &sample), {{"x", counting({1})}}).at("b").elements,
            counting({3}).elements);
}

std::string simplified(const std::string& expression) {
  const Graph graph =
      parse("dim n input x: f32[n, 4] input z: f32[2, n, 3, 4] output y = " + expression);
  return to_text(simplify(graph, reference::evaluate));
}

TEST(Simplify, FindsTheShorterForm) {
  const std::pair<const char*, const char*> cases[] = {
      {"exp(x) + exp(x) * 1 / 1 - 0", "exp(x) + exp(x)"},
      {"reshape(reshape(x, [4*n]), [n, 4])", "x"},
      {"transpose(transpose(z, [1, 2, 3, 0]), [3, 0, 1, 2])", "z"},
      {"transpose(cast(transpose(x, [1, 0]), f16), [1, 0])", "cast(x, f16)"},
      {"transpose(expand_dims(x, 0), [1, 0, 2])", "reshape(x, [n, 1, 4])"},
      {"slice(slice(x, 1, 1, 4), 1, -1, -9, -2)", "window(x, [0, 3], [1, -2], [n, 2])"},
      {"broadcast_to(broadcast_to(expand_dims(x, [0, 1]), [1, 3, n, 4]), [2, 3, n, 4])",
       "broadcast_to(x, [2, 3, n, 4])"},
      {"transpose(fill(f32[n, 2], 3) + 1, [1, 0])", "fill(f32[2, n], 4)"},
      {"broadcast_to(iota(i64[n], 0), [2, n])", "iota(i64[2, n], 1)"},
      {"x * constant(f32[4], [3, 3, 3, 3])", "x * 3"},
      {"-constant(i8[2], [1, 2]) * 3", "constant(i8[2], [-3, -6])"},
      {"pow(x, 2)", "x * x"},
      {"x / 8", "x * 0.125"},
      {"cast(cast(x, f64), f32)", "x"},
      {"concatenate([fill(f32[0, 4], 0), x])", "x"},
      {"slice(concatenate([x, -x], 1), 1, 0, 4)", "x"},
      {"matmul(x, transpose(x, [1, 0]))", "matmul(x, x, b_transposed)"},
      {"matmul(transpose(z, [0, 2, 1, 3]), transpose(z, [0, 2, 3, 1]))",
       "matmul(transpose(z, [0, 2, 1, 3]), transpose(z, [0, 2, 1, 3]), b_transposed)"},
  };
  for (const auto& [before, after] : cases) {
    EXPECT_EQ(simplified(before), simplified(after)) << before;
  }
  EXPECT_EQ(count_nodes<Pointwise>(parse_graph(simplified("exp(x) + exp(x)"))), 2);
}

TEST(Simplify, MergesEqualNodesHoweverFarApart) {
  constexpr int length = 1000;
  std::string text = "input x: f32[4]  a0 = x  b0 = x ";
  for (const char chain : {'a', 'b'}) {
    for (int i = 1; i <= length; ++i) {
      text += format("{0}{1} = {0}{2} + {1} ", chain, i, i - 1);
    }
  }
  const Graph graph =
      simplify(parse(text + format("output a{0} output b{0}", length)), reference::evaluate);
  EXPECT_EQ(graph.outputs[0].node, graph.outputs[1].node);
  EXPECT_EQ(count_nodes<Fill>(graph), length);
  EXPECT_EQ(count_nodes<Pointwise>(graph), length);
}

TEST(Simplify, KeepsWhatChangesValuesOrWouldGrow) {
  for (const std::string expression :
       {"x + 0", "x * 0", "slice(concatenate([x, -x], 1), 1, 1, 5)",
        "slice(concatenate([x, -x], 1), 1, 0, 8, 2)", "x / 3", "cast(cast(x, f16), f32)",
        "exp(iota(f32[4], 0))", "broadcast_to(constant(f32[1, 2], [1, 2]), [3, 2])",
        "take(constant(f32[2], [1, 2]), fill(i64[], 2))"}) {
    const Graph graph = parse("dim n input x: f32[n, 4] output y = " + expression);
    EXPECT_EQ(to_text(simplify(graph, reference::evaluate)), to_text(graph));
  }
}

TEST(Simplify, FoldsOnlyWhatIsQuickToCompute) {
  const auto is_folded = [](int count, const std::string& expression) {
    const Graph graph =
        parse(format("x = constant(f32[1, 1, {}], [{}2]) output y = {}", count,
                     join(std::vector<std::string>(count - 1, "1, "), ""), expression));
    return simplify(graph, reference::evaluate).nodes.size() == 1;
  };
  EXPECT_TRUE(is_folded(16384, "x * x"));
  EXPECT_FALSE(is_folded(16385, "x * x"));
  EXPECT_FALSE(is_folded(16384, "convolution(x, x, [1], [1], [8192], [16384], 1)"));
}

TEST(Simplify, DropsARoundingOnlyOfWhatComesFromMemory) {
  const auto casts_left = [](const std::string& narrow) {
    const Graph graph =
        parse(format("input x: f16[4, 4] output y = cast(cast({}, f32), f16)", narrow));
    return std::ranges::count_if(simplify(graph, reference::evaluate).nodes, [](const Node& node) {
      return operands_of(node, ScalarOp::cast) != nullptr;
    });
  };
  EXPECT_EQ(casts_left("transpose(x, [1, 0])"), 0);
  EXPECT_EQ(casts_left("matmul(x, x)"), 0);
  EXPECT_GT(casts_left("x * x"), 0);
}

TEST(Simplify, NeverCopiesWeights) {
  Graph graph = parse(
      "input x: f32[1, 300] input w: f32[90000]\n"
      "output y = matmul(x, transpose(reshape(w, [300, 300]), [1, 0]))");
  const SharedBytes weights = SharedBytes::own(counting({90000}).to_bytes());
  graph.nodes[graph.inputs[1].node].operation = Constant{weights};
  graph.inputs.pop_back();

  graph = simplify(graph, reference::evaluate);
  ASSERT_EQ(graph.nodes.size(), 3);
  EXPECT_EQ(graph[1].as<Constant>()->data.bytes.data(), weights.bytes.data());
  EXPECT_TRUE(graph[2].as<Matmul>()->b_transposed);
}

/// The graph with each float rounded as soon as it is made: the worst that a device may do.
Graph storing_everything(const Graph& graph) {
  Graph stored = graph;
  stored.nodes.clear();
  for (Node node : graph.nodes) {
    for (NodeId& operand : node.operands) {
      operand = 2 * operand + 1;
    }
    stored.nodes.push_back(node);
    const auto id = static_cast<NodeId>(stored.nodes.size()) - 1;
    stored.nodes.push_back({Pointwise{ScalarOp::cast}, {id}, node.type, node.shape});
  }
  for (InputPort& port : stored.inputs) {
    port.node = 2 * port.node;
  }
  for (OutputPort& port : stored.outputs) {
    port.node = 2 * port.node + 1;
  }
  return stored;
}

TEST(RandomPrograms, KeepTheirValuesThroughRewritesAndText) {
  for (int seed = 0; seed < support::cases(150) && !HasFailure(); ++seed) {
    const support::RandomProgram program(seed,
                                         {.special_values = seed % 4 == 0, .max_elements = 3000});
    const std::string text = to_text(program.graph());
    SCOPED_TRACE(format("seed {}\n{}", seed, text));

    const reference::Arrays inputs = program.inputs(0);
    const auto expected = reference::expected_outputs(program.graph(), inputs);
    const Sample sample = reference::bind_sizes(program.graph().inputs, inputs);
    const Graph special = simplify(specialize(program.graph(), &sample), reference::evaluate);
    expect_specialised(special);
    expect_specialised(specialize(program.graph(), nullptr));

    const Graph folded = fold_convolutions(
        simplify(carry_layouts(specialize(program.graph(), &sample), true), reference::evaluate));
    const std::array types = {f32, f16, bf16};
    const Graph merged = simplify(merge_matmuls(folded, types), reference::evaluate);

    for (const Graph& graph : {parse_graph(text), storing_everything(special),
                               parse_graph(to_text(special)), folded, merged}) {
      EXPECT_EQ(reference::explain_mismatch(expected, reference::run(graph, inputs)), "")
          << to_text(graph);
    }

    const reference::Arrays others = program.inputs(1);
    if (admits(special, reference::bind_sizes(special.inputs, others))) {
      EXPECT_EQ(
          reference::explain_mismatch(program.graph(), others, reference::run(special, others)),
          "");
    }
  }
}

TEST(RandomPrograms, HaveTolerancesThatCatchASmallError) {
  std::int64_t elements = 0;
  std::int64_t tight = 0;
  for (int seed = 0; seed < 40; ++seed) {
    const support::RandomProgram program(seed, {.types = {f32}, .max_elements = 3000});
    for (const auto& [name, output] :
         reference::expected_outputs(program.graph(), program.inputs(0))) {
      const std::vector<double> values = output.values.to_doubles();
      // A zero, as from x - x, has no size to compare an error with.
      for (std::size_t i = 0; i < values.size(); ++i) {
        elements += values[i] != 0 ? 1 : 0;
        tight += values[i] != 0 && output.tolerances[i] <= 1e-4 * std::abs(values[i]) ? 1 : 0;
      }
    }
  }
  EXPECT_GT(tight, elements * 9 / 10);

  const Graph graph = parse("input x: f32[2, 3] output y = exp(x)");
  const reference::Arrays inputs = {{"x", counting({2, 3})}};
  reference::Arrays outputs = reference::run(graph, inputs);
  outputs["y"].elements[0] = reference::Element::from_real(1.000001);
  EXPECT_EQ(reference::explain_mismatch(graph, inputs, outputs),
            "output 'y' (f32[2, 3]) is wrong in 1 places, from [0, 0] to [0, 0]: "
            "first 1.000001 for 1 +- 4.77e-07");
}

}  // namespace
}  // namespace braze::graph
