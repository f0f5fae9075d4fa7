// The programs of benchmarks/workloads.py, over symbolic sizes, with small calls of each.
#pragma once

#include <string>
#include <vector>

#include "braze/graph.h"
#include "reference/array.h"

namespace braze::testing {

struct Workload {
  std::string name;
  Graph graph;
  /// For each call, the shape of each input.
  std::vector<std::vector<reference::Sizes>> calls;
};

std::vector<Workload> workloads();

}  // namespace braze::testing
