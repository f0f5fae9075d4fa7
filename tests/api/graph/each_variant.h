// Runs a call on every variant whose condition holds, and not just on the best.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "api/graph/program_fixture.h"
#include "model/source.h"
#include "plan/plan.h"
#include "reference/compare.h"

namespace braze::testing {

/// Where a call's tensors are.
struct Memory {
  /// By the name of an input. Those that it lacks are dense.
  std::map<std::string, Lay> lays = {};
  /// Whether outputs start one element past an aligned address.
  bool shifts_outputs = false;
  /// Whether outputs take over the inputs that have their types and shapes.
  bool in_place = false;
};

std::string to_string(const Memory& memory);

/// Noise, with every dimension at `size`. Bytes take all their values.
reference::Arrays inputs_for(const graph::Graph& graph, std::int64_t size);

/// A variant's name without its tiling.
std::string family_of(const std::string& variant);

/// The runtime takes the first variant that holds. So a call is made again and again, and each time
/// every kernel loses the best variant that it ran, until all are down to their general ones.
///
/// Outputs and workspaces start full of poison, lest one run pass on what another left there, and
/// outputs lie between margins that must stay so.
class EachVariant {
 public:
  /// With no sample, for the most likely call.
  using Planner = std::function<plan::Compiled(const graph::Graph&, const graph::Sample*)>;
  /// For a target whose code the device can run.
  static Planner planner_for(const device::Target& target);

  EachVariant(graph::Graph graph, Device device, Planner planner);

  /// Empty if each gives the reference's results. Otherwise what is wrong, and what ran.
  std::string fault_in(const reference::Arrays& inputs, const Memory& memory = {});

  /// By name, how many variants have been made to run.
  std::map<std::string, int> variants_run() const;

 private:
  struct Planned;

  std::shared_ptr<Planned> plan_for(const graph::Sample& sample);

  std::shared_ptr<const model::Source> source_;
  Device device_;
  Planner planner_;
  std::vector<std::shared_ptr<Planned>> plans_;
};

}  // namespace braze::testing
