#include "graph/text/text.h"

#include "graph/helpers.h"

namespace braze::graph {
namespace {

TEST(GraphText, PrintsWhatItReads) {
  const std::string text = R"(braze graph 1
dim "batch size"(min=1, max=64)
dim n(multiple_of=8)
dim k(min=-4, max=4)
guard k == 2
require n <= 4096, "too long: {}", [n]
input "input": f16["batch size", n]
input "a \"b\"": i64[1] -> [k]
$0 = constant(f16[2], [-inf, 0.5])  # f16[2]
$1 = max("input", [1], keep_dims)  # f16["batch size", 1]
$2 = size(f16["batch size", 1], n + k)  # f16["batch size", 1]
$3 = maximum($1, $2)  # f16["batch size", 1]
output "y:0" = $3
output input = $0
)";
  const std::string printed = to_text(parse_graph(text));
  EXPECT_EQ(to_text(parse_graph(printed)), printed);
  EXPECT_EQ(printed.substr(0, printed.find("$2 =")), text.substr(0, text.find("$2 =")));
}

TEST(GraphText, ReadsFilesAsEditorsSaveThem) {
  EXPECT_EQ(to_text(parse_graph("\xef\xbb\xbf# A comment\r\nbraze graph 1\r\n"
                                "input x: f32[2]\r\n\ty = -x\r\noutput y")),
            to_text(parse("input x: f32[2] output y = neg(x)")));
}

TEST(GraphText, LeavesLargeConstantsOutOfADump) {
  EXPECT_NE(to_text(parse("output y = constant(i8[3], [1, 2, 3])"), 2).find("[...]"),
            std::string::npos);
}

TEST(GraphText, SaysWhereAndWhyItIsWrong) {
  const std::pair<std::string, const char*> cases[] = {
      {"output y = z", "graph:2: 'z' is not defined"},
      {"input x: f32[n]", "graph:2: 'n' is not a declared size"},
      {"input x: f32[]\n\nx = x", "graph:4: 'x' is defined twice"},
      {"dim n, n", "graph:2: the size 'n' is declared twice"},
      {"dim n(min=3, max=7, multiple_of=8)",
       "graph:2: the size 'n' cannot be a multiple of 8 from 3 to 7"},
      {"output y = fourier(1)", "graph:2: there is no function 'fourier'"},
      {"output y = constant(i8[2], [1])", "graph:2: constant: 1 values do not make the shape [2]"},
      {"output y = exp(", "graph:2: expected a value, but found the end of the text"},
      {"output y = " + std::string(5000, '('),
       "graph:2: an expression is nested more than 100 deep"},
  };
  for (const auto& test : cases) {
    EXPECT_EQ(error_of([&] { parse(test.first); }), test.second);
  }
  EXPECT_EQ(error_of([] { parse_graph("braze graph 2"); }),
            "graph is graph text of version 2, and this Braze reads version 1");
}

}  // namespace
}  // namespace braze::graph
