// Under Oclgrind, which reports races and stray accesses: one variant of every family of schedules.
// Most would be chosen only at sizes that a simulator cannot afford, so each is run on its own.
#include <set>

#include "api/graph/each_variant.h"
#include "api/graph/graph_access.h"
#include "api/graph/program_state.h"
#include "reference/compare.h"

namespace braze::testing {
namespace {

/// A kernel of the plan, and a variant's name without its tiling.
using Family = std::pair<int, std::string>;

Family family_of(const plan::Plan& plan, int kernel, int variant) {
  return {kernel, testing::family_of(plan.kernels[kernel].variants[variant].name)};
}

/// Thrown instead of compiling a variant of another family.
struct OtherFamily : std::exception {};

/// Whether the family serves this call, with the reference's results, when its rivals stand aside.
bool serves(const Family& family, const graph::Graph& graph, model::Plans plans,
            const Device& device, const reference::Arrays& inputs, Lay lay) {
  plan::Compiled& compiled = plans.plans[0];
  std::vector<plan::Variant>& variants = compiled.plan.kernels[family.first].variants;
  for (int variant = 0; variant + 1 < std::ssize(variants); ++variant) {
    if (family_of(compiled.plan, family.first, variant) != family) {
      variants[variant].condition = 0;
    }
  }

  const auto is_used = std::make_shared<std::atomic<bool>>();
  compiled.code = [=, whole = compiled](int kernel, int variant) {
    if (kernel == family.first && family_of(whole.plan, kernel, variant) != family) {
      throw OtherFamily();
    }
    std::optional<plan::Code> code = whole.code(kernel, variant);
    *is_used = *is_used || (kernel == family.first && code);
    return code;
  };

  try {
    const Program program = make_program(model::source_of(graph), device, plans);
    EXPECT_EQ(reference::explain_mismatch(graph, inputs, run(program, inputs, lay)), "")
        << family.second;
  } catch (const OtherFamily&) {
    return false;
  }
  return *is_used;
}

constexpr std::array statements = {
    "input b: f32[n] output y = x + b",
    "input t: f32[n, m] output y = x + transpose(t, [1, 0])",
    "output y = softmax(x)",
    "output y = x - mean(x, 0, keep_dims)",
    "output y = x - mean(x, 1, keep_dims) output z = sum(x, 0)",
    "output y = cumsum(abs(x), 1)",
    "output y = cumsum(abs(x), 0)",
    "output y = argsort(x, 1, descending, min(n, 3))",
    "output y = suppress(expand_dims(x, [1]) < expand_dims(x, [2]) - 3)",
    "input i: i64[m, 1] output y = scatter(x, i, -x, 0, sum)",
    "dim k input v: f32[k] output y = -x output z = -v",
};

constexpr std::array<std::array<std::int64_t, 2>, 12> sizes = {{{3, 5},
                                                                {9, 40},
                                                                {40, 64},
                                                                {37, 45},
                                                                {1, 400},
                                                                {3, 1001},
                                                                {300, 8},
                                                                {300, 64},
                                                                {2, 6000},
                                                                {3000, 8},
                                                                {1, 40000},
                                                                {1, 40001}}};

TEST_P(Programs, EveryFamilyOfSchedulesRuns) {
  if (!device().description().starts_with("Oclgrind")) {
    GTEST_SKIP() << "it is for the test named oclgrind";
  }

  std::set<std::string> seen;
  for (const std::string text : statements) {
    SCOPED_TRACE(text);
    const graph::Graph graph =
        GraphAccess::finish(Graph::from_text("braze graph 1 dim m, n input x: f32[m, n] " + text));
    const model::Plans plans = likely_plans(*model::source_of(graph), target());
    const plan::Compiled& compiled = plans.plans.at(0);
    std::set<Family> left;
    for (int kernel = 0; kernel < std::ssize(compiled.plan.kernels); ++kernel) {
      for (int variant = 0; variant < std::ssize(compiled.plan.kernels[kernel].variants);
           ++variant) {
        // Each kind of group has a general family of its own.
        const Family family = family_of(compiled.plan, kernel, variant);
        if (seen.insert(family.second).second ||
            (kernel == 0 && family.second.starts_with("general"))) {
          left.insert(family);
        }
      }
    }

    for (const auto [m, n] : sizes) {
      if (left.empty()) {
        break;
      }
      reference::Arrays inputs;
      for (const graph::InputPort& port : graph.inputs) {
        reference::Sizes shape;
        for (const sym::Expr& size : port.shape) {
          shape.push_back(size.constant().value_or(to_string(size) == "m" ? m : n));
        }
        inputs[port.name] = noise(graph[port.node].type, shape);
      }
      for (const Lay lay : {Lay::dense, Lay::shifted, Lay::sliced}) {
        std::erase_if(left, [&](const Family& family) {
          return serves(family, graph, plans, device(), inputs, lay);
        });
      }
    }
    EXPECT_EQ(left, std::set<Family>()) << "no size reaches these";
  }
}

}  // namespace
}  // namespace braze::testing
