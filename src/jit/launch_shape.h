// From the size of some work to a grid and a block, as pure functions of a target and a kernel.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "device/device.h"

namespace braze::jit {

/// Along x, y and z.
using Triple = std::array<std::int64_t, 3>;

enum class Coverage : std::uint8_t {
  elements,     ///< The extents count elements, and every one gets a thread.
  grid_stride,  ///< They count elements, over which the resident threads loop.
  grid,         ///< They count blocks.
};

struct Work {
  Coverage coverage = Coverage::elements;
  Triple extents = {1, 1, 1};
  std::optional<Triple> block;
  Triple per_thread = {1, 1, 1};
  Triple cluster = {1, 1, 1};
  std::int64_t shared_bytes = 0;
};

/// Throws `invalid_argument`, naming the axis and `what`, if an extent is below `least`.
void check_extents(const char* what, const Triple& extents, std::int64_t least = 1);

/// Throws `invalid_argument`, naming the number at fault, if an extent is not positive or no launch
/// within the limits of the target and the kernel does the work.
device::LaunchShape launch_shape(const device::Target& target, const device::FunctionFacts& kernel,
                                 const Work& work);

/// How many such blocks one multiprocessor holds at once; 0 if not even one fits.
std::int64_t resident_blocks(const device::Target& target, const device::FunctionFacts& kernel,
                             std::int64_t block_threads, std::int64_t dynamic_shared_bytes);

/// The blocks that are worth timing for this work: powers of two, each of them launchable. Only the
/// work's own block if it has one.
std::vector<Triple> candidate_blocks(const device::Target& target,
                                     const device::FunctionFacts& kernel, const Work& work);

}  // namespace braze::jit
