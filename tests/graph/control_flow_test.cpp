#include "graph/control_flow.h"

#include "graph/helpers.h"
#include "graph/passes/kv_cache.h"
#include "support/random_control_flow.h"

namespace braze::graph {
namespace {

using Numbers = std::vector<double>;

const std::string doubling = R"(dim n, steps
    input x: f32[n]
    loop(10, [x], [], [], counter = i, conditional) -> y: f32[n], seen: i64[steps] {
      input v: f32[n]
      output more = sum(v, [0]) < 10
      output next = v * 2
      output number = size(i64[], i)
    }
    output y output seen)";

TEST(ControlFlow, ALoopStopsAfterTheStepWhoseConditionIsFalse) {
  const reference::Arrays results = reference::run(parse(doubling), {{"x", counting({3})}});
  EXPECT_EQ(results.at("y").to_doubles(), Numbers({0, 8, 16}));
  EXPECT_EQ(results.at("seen").to_doubles(), Numbers({0, 1, 2}));
}

TEST(ControlFlow, ALoopJoinsPartsOfAnyLength) {
  const Graph graph = parse(R"(dim n, total
      input x: f32[n]
      loop(4, [], [], [x], counter = i, joined = 1) -> y: f32[total] {
        input a: f32[n] output part = slice(a, 0, 0, i)
      }
      output y)");
  const reference::Arrays results =
      reference::run(parse_graph(to_text(graph)), {{"x", counting({3})}});
  EXPECT_EQ(results.at("y").to_doubles(), Numbers({0, 0, 1, 0, 1, 2}));
}

TEST(ControlFlow, ASizeFromDataChoosesABranchAndShapesItsResult) {
  const Graph graph = parse(R"(dim n, k, m
      input x: f32[n]
      read(sum(cast(x > 1, i64), [0])) -> [k]
      require k < 4, "{} are too many", [k]
      if(k, [x]) -> y: f32[m] { input a: f32[n] output r = slice(a, 0, 0, k) }
      else { input a: f32[n] output r = concatenate([a, a], 0) }
      output z = y + m)");
  EXPECT_EQ(reference::run(graph, {{"x", counting({4})}}).at("z").to_doubles(), Numbers({2, 3}));
  EXPECT_EQ(reference::run(graph, {{"x", counting({2})}}).at("z").to_doubles(),
            Numbers({4, 5, 4, 5}));
  EXPECT_EQ(error_of([&] { reference::run(graph, {{"x", counting({9})}}); }), "[7] are too many");
}

TEST(ControlFlow, ANodeLivesWhileItsResultsOrItsSizesAreUsed) {
  const std::string start = "dim n, k input x: i64[n] read(sum(x, [0])) -> [k] ";
  EXPECT_FALSE(has_control_flow(parse(start + "output y = -x")));
  EXPECT_TRUE(has_control_flow(parse(start + "output y = x + k")));
  EXPECT_TRUE(has_control_flow(parse(start + "require k < 9 output y = -x")));
}

TEST(ControlFlow, TextIsReadBackAsItWasPrinted) {
  for (int seed = 0; seed < 40; ++seed) {
    const Graph graph = parse_graph(support::random_control_flow(seed));
    const Graph again = parse_graph(to_text(graph));
    ASSERT_EQ(again.inputs[2].updated_by, 2) << to_text(graph);

    const reference::Arrays inputs = support::control_flow_inputs(seed);
    const reference::Arrays results = reference::run(again, inputs);
    for (const auto& [name, wanted] : reference::run(graph, inputs)) {
      EXPECT_EQ(results.at(name).to_doubles(), wanted.to_doubles()) << to_text(graph);
    }
  }
}

TEST(ControlFlow, ItsWordsAreStillFreeToBeNames) {
  const Graph graph = parse("input read: f32[] loop = -read if = loop update = if output update");
  EXPECT_EQ(graph.outputs[0].name, "update");
}

TEST(ControlFlow, AFaultIsNamedWhenTheGraphIsMade) {
  const std::string same = "{ input a: f32[n] output r = a }";
  const std::pair<std::string, std::string> faults[] = {
      {"y = fill(f32[k], 0) read(c) -> [k]", "nothing has used yet"},
      {"read(c) -> [n]", "nothing has used yet"},
      {"read(x) -> [k]", "cannot give the sizes"},
      {"read(c) -> [k] guard k == 2", "sizes of the inputs"},
      {"read(c) -> [k] input w: f32[k] output w", "defined before"},
      {"call([c]) -> y: f32[n] " + same, "takes (f32 of rank 1), not (i64 of rank 0)"},
      {"call([x]) -> y: f32[n, n] " + same, "gives (f32 of rank 1), not (f32 of rank 2)"},
      {"if(k, [x]) -> y: f32[k] " + same + " else " + same, "cannot be defined here"},
      {"loop(2, [x], [], []) -> y: f32[] { input a: f32[n] output r = sum(a, [0]) }",
       "it carries (f32 of rank 1)"},
      {"loop(2, [x], [], [], counter = n) -> y: f32[n] " + same, "a name of its own"},
      {"loop(2, [x], [c], []) -> y: f32[n] " + same, "needs an axis"},
      {"update x = c", "differ in type"},
      {"update y = x", "not an input"},
  };
  for (const auto& [text, cause] : faults) {
    const std::string error =
        error_of([&] { parse("dim n, k input x: f32[n] input c: i64[] " + text); });
    EXPECT_NE(error.find(cause), std::string::npos) << text << ": " << error;
  }
}

TEST(ControlFlow, AKvCacheBecomesStateWithALength) {
  const Graph graph = parse(R"(dim past, n
      input old: f32[past] input x: f32[n] output all = concatenate([old, x], 0))");
  const Graph decoder = update_caches_in_place(graph, find_decoder_ports(graph));
  EXPECT_EQ(decoder.inputs[1].updated_by, 0);
  EXPECT_EQ(decoder.outputs[0].length, graph[graph.outputs[0].node].shape[0]);

  const reference::Arrays inputs = {
      {sizes_input_name, reference::Array::from_doubles(i64, {2}, {2, 1})},
      {"old", counting({5})},
      {"x", counting({2})}};
  EXPECT_EQ(reference::run(decoder, inputs).at("all").to_doubles(), Numbers({0, 1, 0, 1, 4}));
}

}  // namespace
}  // namespace braze::graph
