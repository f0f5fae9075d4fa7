#include <gtest/gtest.h>

#include "base/format.h"
#include "compiler/compile.h"
#include "graph/text/text.h"
#include "reference/reference.h"

namespace braze::compiler {
namespace {

/// For each output, the inputs whose memory it may take.
std::string replacements(const std::string& body) {
  const plan::Plan plan = compile(graph::parse_graph("braze graph 1 dim m dim n " + body), nullptr,
                                  device::named_target("sm_90"), reference::evaluate)
                              .plan;
  return join(plan.outputs, ", ", [&](const plan::Output& output) {
    std::string text = output.name + ":";
    for (std::size_t port = 0; port < plan.inputs.size(); ++port) {
      text += output.may_replace.at(port) ? " " + plan.inputs[port].name : "";
    }
    return text;
  });
}

TEST(InPlace, AnOutputMayReplaceWhatItsKernelReadsOnlyAtTheSameElement) {
  EXPECT_EQ(replacements("input a: f32[n, n] input b: f32[n, n] output y = a + b"), "y: a b");
  EXPECT_EQ(replacements("input a: f32[n, n] input b: f32[n, n]"
                         "output y = a + transpose(b, [1, 0])"),
            "y: a");
}

TEST(InPlace, AnOutputMayReplaceOnlyInputsThatNoLaterStepReads) {
  EXPECT_EQ(replacements("input late: f32[n, n] input unread: f32[n] input early: f32[n, n]"
                         "first = early + late  product = matmul(first, first)"
                         "output last = product * late  output first"),
            "last: late unread early, first: unread early");
}

TEST(InPlace, ARunningMeanIsUpdatedByTheReductionItself) {
  const std::string inputs = "input x: f32[m, n] input old: f32[n] ";
  EXPECT_EQ(replacements(inputs + "output y = old + sum(x, [0])"), "y: old");
  EXPECT_EQ(replacements(inputs + "output y = old + sum(x * old, [0])"), "y:");
}

TEST(InPlace, TensorsThatShareALaunchAreEachUpdatedInPlace) {
  EXPECT_EQ(replacements("input a: f32[m] input b: f32[n] output y = -a output z = -b"),
            "y: a, z: b");
}

}  // namespace
}  // namespace braze::compiler
