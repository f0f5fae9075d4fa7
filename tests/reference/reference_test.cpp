#include "reference/reference.h"

#include "graph/helpers.h"

namespace braze::reference {
namespace {

using graph::counting;
using graph::error_of;

TEST(Reference, GivesIntegersAndSpecialValuesTheirDefinedResults) {
  struct Case {
    ScalarOp op;
    DType type;
    const char* a;
    const char* b;
    const char* result;
  };
  const Case cases[] = {
      {ScalarOp::add, i8, "127", "1", "-128"},
      {ScalarOp::add, i64, "9007199254740992", "1", "9007199254740993"},
      {ScalarOp::mul, u64, "18446744073709551615", "18446744073709551615", "1"},
      {ScalarOp::floor_div, i32, "-7", "2", "-4"},
      {ScalarOp::trunc_div, i32, "-7", "2", "-3"},
      {ScalarOp::floor_mod, i32, "7", "-3", "-2"},
      {ScalarOp::trunc_mod, i32, "-7", "3", "-1"},
      {ScalarOp::floor_div, i64, "-9223372036854775808", "-1", "-9223372036854775808"},
      {ScalarOp::floor_div, u64, "18446744073709551615", "2", "9223372036854775807"},
      {ScalarOp::floor_div, i8, "5", "0", "0"},
      {ScalarOp::floor_mod, i8, "5", "0", "0"},
      {ScalarOp::shift_left, u8, "255", "4", "240"},
      {ScalarOp::shift_left, i32, "1", "32", "0"},
      {ScalarOp::shift_right, i16, "-8", "-1", "-1"},
      {ScalarOp::shift_right, u64, "18446744073709551615", "64", "0"},
      {ScalarOp::max, u64, "18446744073709551615", "1", "18446744073709551615"},
      {ScalarOp::max, f32, "1", "nan", "nan"},
      {ScalarOp::min, f32, "nan", "1", "nan"},
      {ScalarOp::round, f32, "2.5", "2.5", "2"},
      {ScalarOp::bit_not, boolean, "true", "true", "false"},
  };
  for (const Case& test : cases) {
    const std::array operands = {*Scalar::parse(test.type, test.a),
                                 *Scalar::parse(test.type, test.b)};
    EXPECT_EQ(to_string(reference::apply(test.op, operands, test.type)), test.result)
        << to_string(test.op) << " " << test.a << " " << test.b;
  }
}

TEST(Reference, RoundsOnlyAtACast) {
  const Arrays outputs = run(graph::parse("x = fill(f16[], 2048) + 1\n"
                                          "output x output rounded = cast(x, f16)\n"
                                          "output saturated = cast(x, i8)"),
                             {});
  EXPECT_EQ(outputs.at("x").to_doubles()[0], 2049);
  EXPECT_EQ(outputs.at("rounded").to_doubles()[0], 2048);
  EXPECT_EQ(outputs.at("saturated").to_doubles()[0], 127);
}

TEST(Reference, NamesWhatIsWrongWithACall) {
  const graph::Graph graph =
      graph::parse("dim n(max=8) input x: f32[n, n] output y = take(x, iota(i32[3], 0))");
  const std::pair<Arrays, const char*> cases[] = {
      {{}, "input 'x' is missing"},
      {{{"x", counting({3, 3}, f64)}}, "input 'x' is f64, not f32"},
      {{{"x", counting({3})}}, "input 'x' has the shape [3], which does not match [n, n]"},
      {{{"x", counting({3, 4})}}, "input 'x' has the shape [3, 4], which does not match [n, n]"},
      {{{"x", counting({9, 9})}}, "the size 'n' is 9, which its declaration does not allow"},
      {{{"x", counting({2, 2})}}, "index 2 is out of range for size 2"},
  };
  for (const auto& test : cases) {
    EXPECT_EQ(error_of([&] { run(graph, test.first); }), test.second);
  }
}

}  // namespace
}  // namespace braze::reference
