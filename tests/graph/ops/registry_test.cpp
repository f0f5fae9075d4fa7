#include "graph/ops/registry.h"

#include <algorithm>
#include <set>

#include "base/file.h"
#include "base/format.h"
#include "graph/helpers.h"

namespace braze::graph {
namespace {

class Registry : public ::testing::Test {
 protected:
  std::string error_in(std::string_view name, const std::vector<Argument>& arguments,
                       const NamedArguments& named = {}) {
    return error_of([&] { call_op(name, arguments, named); });
  }

  Builder builder;
  const Value x = builder.input("x", f16, {sym::symbol("n", sym::non_negative), 4});
};

TEST_F(Registry, NamesAreUniqueAndDefaultsComeLast) {
  std::set<std::string_view> names;
  for (const Op& op : all_ops()) {
    EXPECT_TRUE(names.insert(op.name).second) << op.name;
    EXPECT_TRUE(std::ranges::is_partitioned(op.parameters, [](const Parameter& parameter) {
      return !parameter.otherwise;
    })) << op.name;
  }
}

TEST_F(Registry, TheManualListsEveryFunction) {
  const std::string manual(map_file("docs/graphs.md").bytes);
  for (const Op& op : all_ops()) {
    const auto has = [&](char end) {
      return manual.find(format("`{}{}", op.name, end)) != std::string::npos;
    };
    EXPECT_TRUE(has('`') || has('(')) << "docs/graphs.md lacks " << op.name;
  }
}

TEST_F(Registry, ArgumentsGoByPositionByNameOrByDefault) {
  EXPECT_EQ(call_op("sum", {x}).shape(), Shape());
  EXPECT_EQ(call_op("sum", {x, 0}).shape(), Shape{4});
  EXPECT_EQ(call_op("sum", {x, std::nullopt, true}).shape(), (Shape{1, 1}));
  EXPECT_EQ(call_op("sum", {}, {{"axes", std::vector{0}}, {"x", x}}).shape(), Shape{4});
  EXPECT_EQ(call_op("sum", {x, x.size(1) - 4}).shape(), Shape{4});
}

TEST_F(Registry, AFunctionOfFloatsWorksInF32AndGivesTheTypeBack) {
  const Value y = call_op("softplus", {x});
  EXPECT_EQ(y.type(), f16);
  EXPECT_EQ(builder.node(y.node().operands[0]).type, f32);
}

TEST_F(Registry, ErrorsNameTheFunctionAndTheCause) {
  const Value integers = builder.cast(x, i32);
  EXPECT_EQ(error_in("fourier", {x}), "there is no function 'fourier'");
  EXPECT_EQ(error_in("asinh", {integers}), "asinh is not defined on i32[n, 4]");
  EXPECT_EQ(error_in("asinh", {2.5}), "asinh: 'x' must be a tensor, not 2.5");
  EXPECT_EQ(error_in("asinh", {x, 1}), "asinh takes (x), but was given 2 arguments");
  EXPECT_EQ(error_in("celu", {x}, {{"beta", 1}}),
            "celu takes (x, alpha), and has no parameter 'beta'");
  EXPECT_EQ(error_in("celu", {x, 1}, {{"alpha", 1}}), "celu: 'alpha' is given twice");
  EXPECT_EQ(error_in("cumsum", {x}), "cumsum: 'axis' is missing");
  EXPECT_EQ(error_in("cumsum", {x, std::nullopt}), "cumsum: 'axis' must be an axis, not none");
  EXPECT_EQ(error_in("cumsum", {x, std::int64_t{1} << 32}),
            "cumsum: 'axis' must be an axis, not 4294967296");
  EXPECT_EQ(error_in("flip", {x, x.shape()}),
            "flip: 'axes' must be an axis or a list of axes, not [n, 4]");
  EXPECT_EQ(error_in("sum", {x, 0, 2}), "sum: 'keep_dims' must be true or false, not 2");
  EXPECT_EQ(error_in("cast", {x, "f32"}), "cast: 'dtype' must be an element type, not 'f32'");
  EXPECT_EQ(error_in("logsumexp", {x, 2}), "logsumexp: reduce: axis 2 is out of range for rank 2");
  EXPECT_EQ(error_in("vector_norm", {x, 0, 0}),
            "vector_norm: the order is 0, but must be positive and finite");
  EXPECT_EQ(error_in("pad", {x, 0, 1, 1, 0, "mirror"}),
            "pad: the mode is 'mirror', not constant, edge, reflect or wrap");
}

TEST_F(Registry, TextHasFlagsThatSkipDefaultsAndWordsAsArguments) {
  const Graph graph = parse(R"(input x: f32[3]
                               output a = vector_norm(x, 0, 1, keep_dims)
                               output b = sum(x, keep_dims)
                               output c = pad(x, 0, 1, 1, 0, reflect))");
  const reference::Arrays outputs = reference::run(graph, {{"x", counting({3})}});
  EXPECT_EQ(outputs.at("a").to_doubles(), std::vector{3.0});
  EXPECT_EQ(outputs.at("b").shape, reference::Sizes{1});
  EXPECT_EQ(outputs.at("c").to_doubles(), (std::vector<double>{1, 0, 1, 2, 1}));
  EXPECT_EQ(error_of([] { parse("input x: f32[3] output y = sum(x, 0, 1)"); }),
            "graph:2: expected 'keep_dims', but found '1'");
}

}  // namespace
}  // namespace braze::graph
