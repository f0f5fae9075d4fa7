// docs/testing.md says how to run other programs than the usual few.
#include <iostream>

#include "api/graph/each_variant.h"
#include "base/format.h"
#include "graph/text/text.h"
#include "support/cases.h"
#include "support/random.h"
#include "support/random_graph.h"
#include "support/seeds.h"
#include "support/shrink.h"

namespace braze::testing {
namespace {

using support::Random;
using support::try_seeds;

constexpr int calls_of_a_program = 4;

/// As a rule it has other limits than the device, so that little data reaches every variant.
device::Target random_target(Random& random, device::Target target) {
  if (random.one_in(4)) {
    return target;
  }
  if (target.processor == "x86-64-v4" && random.one_in(2)) {
    target = device::named_target(random.one_in(3) ? "x86-64" : "x86-64-v3");
  }
  if (target.is_cpu()) {
    target.compute_units = random.pick({1, 3, 5});
    target.cache_bytes = 4 << 10;
  } else {
    target.compute_units = random.pick({2, 24, 132});
    target.max_block_threads = std::min(target.max_block_threads, random.pick({192, 256, 1024}));
    target.block_shared_bytes = std::min<std::int64_t>(target.block_shared_bytes, 32 << 10);
  }
  return target;
}

/// Dense tensors reach the most variants, so only the last call is sure to have others.
Memory random_memory(Random& random, const graph::Graph& graph, int call) {
  Memory memory{.shifts_outputs = random.one_in(6), .in_place = random.one_in(4)};
  if (call + 1 == calls_of_a_program || random.one_in(6)) {
    using enum Lay;
    const Lay lay = random.pick({shifted, scattered, sliced, sliced, reversed});
    for (const graph::InputPort& port : graph.inputs) {
      memory.lays[port.name] = random.pick({lay, lay, lay, dense, shifted});
    }
  }
  return memory;
}

support::RandomProgram random_program(int seed, Random& random, bool is_small,
                                      const device::Target& target) {
  support::RandomOptions choices{.steps = random.between(2, is_small ? 3 : 10),
                                 .special_values = random.one_in(3),
                                 .max_elements = random.one_in(12) ? 300'000 : 20'000};
  choices.max_elements /= is_small ? 10 : 1;
  std::erase_if(choices.types, [&](DType type) { return type == f64 && !target.has_f64; });
  return support::RandomProgram(seed, choices);
}

/// Empty if all is right. Adds the variants that ran to their families' `counts`.
std::string fault_of_seed(int seed, bool is_small, const Device& device, const device::Target& real,
                          std::map<std::string, int>& counts) {
  Random random(~static_cast<std::uint64_t>(seed));
  const support::RandomProgram program = random_program(seed, random, is_small, real);
  const device::Target target = random_target(random, real);
  const EachVariant::Planner planner = EachVariant::planner_for(target);

  EachVariant variants(program.graph(), device, planner);
  for (int call = 0; call < calls_of_a_program; ++call) {
    const reference::Arrays inputs = program.inputs(call);
    Memory memory = random_memory(random, program.graph(), call);
    const std::string fault = variants.fault_in(inputs, memory);
    if (fault.empty()) {
      continue;
    }

    std::cerr << format("seed {} fails, and is being shrunk: {}\n{}# {}\n", seed, fault,
                        support::Example{program.graph(), inputs}, memory);
    const auto fault_of = [&](const support::Example& example) {
      return EachVariant(example.graph, device, planner).fault_in(example.inputs, memory);
    };
    const support::Example small = support::shrink(
        {program.graph(), inputs}, [&](const auto& example) { return !fault_of(example).empty(); });
    std::erase_if(memory.lays, [&](const auto& lay) { return !small.inputs.contains(lay.first); });
    return format("call {} on {} with {} units: {}\nIt shrinks to:\n{}# {}\n# {}", call,
                  target.name, target.compute_units, fault, small, memory, fault_of(small));
  }

  for (const auto& [name, count] : variants.variants_run()) {
    counts[family_of(name)] += count;
  }
  return "";
}

TEST_P(Programs, RandomProgramsMatchTheReference) {
  const bool is_small = is_thinned(GetParam());
  std::map<std::string, int> counts;
  try_seeds(is_small ? 4 : support::cases(20), [&](int seed) {
    // A process can map only so many kernels.
    if (seed % 100 == 0) {
      Access::context(device()).unload();
    }
    return fault_of_seed(seed, is_small, device(), target(), counts);
  });
  std::cout << format("The right ones ran these variants: {}\n",
                      join(counts, ", ", [](const auto& entry) {
                        return format("{} ({})", entry.first, entry.second);
                      }));
}

// A bundle has all variants, also those that no small call reaches.
TEST(RandomBundles, EveryVariantIsWrittenForAGpu) {
  const device::Target target = device::named_target("sm_90");
  try_seeds(support::cases(10), [&](int seed) -> std::string {
    Random random(~static_cast<std::uint64_t>(seed));
    const support::RandomProgram program = random_program(seed, random, false, target);
    try {
      const auto [plan, code, routines, note] =
          EachVariant::planner_for(target)(program.graph(), nullptr);
      for (int kernel = 0; kernel < std::ssize(plan.kernels); ++kernel) {
        for (int variant = 0; variant < std::ssize(plan.kernels[kernel].variants); ++variant) {
          code(kernel, variant);
        }
      }
    } catch (const Error& error) {
      return format("{}\n{}", error.what(), to_text(program.graph()));
    }
    return "";
  });
}

// A variant that launches nothing would pass if its output held what the one before it wrote.
TEST_P(Programs, AFaultInAnyVariantThatHoldsIsFound) {
  const graph::Graph graph =
      graph::parse_graph("braze graph 1 dim n input x: f32[n] output y = -x");
  const reference::Arrays inputs = {{"x", noise(f32, {64})}};
  const EachVariant::Planner sound = EachVariant::planner_for(target());
  EachVariant all(graph, device(), sound);
  ASSERT_EQ(all.fault_in(inputs), "");
  EXPECT_GE(all.variants_run().size(), 3);

  for (const auto& [name, count] : all.variants_run()) {
    const auto faulty = [&, name = name](const graph::Graph& given, const graph::Sample* sample) {
      plan::Compiled compiled = sound(given, sample);
      compiled.code = [name, whole = compiled](int kernel, int variant) {
        std::optional<plan::Code> code = whole.code(kernel, variant);
        if (whole.plan.kernels[kernel].variants[variant].name == name) {
          code->launches()[0]->blocks = 0;
        }
        return code;
      };
      return compiled;
    };
    const std::string fault = EachVariant(graph, device(), faulty).fault_in(inputs);
    EXPECT_TRUE(fault.ends_with("on the variants " + name)) << name << ": " << fault;
  }
}

}  // namespace
}  // namespace braze::testing
