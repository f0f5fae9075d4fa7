// One launch list for several steps of a loop, which the device then takes without the host.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/launch_list.h"

namespace braze::runtime {

struct Unrolling {
  /// What becomes of one of a step's buffers in the next step.
  struct Port {
    /// It trades places with this one, as the input and the output of a carried value do.
    std::int64_t twin;
    /// It moves on by so many bytes, to the next row of what is scanned or collected.
    std::int64_t advance;
  };

  std::int64_t steps = 1;
  /// For each input, and then each output.
  std::vector<Port> ports;
};

/// Repeats the list's commands. Its buffers and outputs remain those of the first step.
void unroll(LaunchList& list, const Unrolling& unrolling);

}  // namespace braze::runtime
