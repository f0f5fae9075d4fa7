#pragma once

#include <cstdint>

namespace braze {

/// What this process has done so far, on all devices.
struct Stats {
  std::uint64_t compiles = 0;       ///< Kernels that a compiler was run for.
  std::uint64_t cache_hits = 0;     ///< Kernels that came from the disk cache instead.
  std::uint64_t launches = 0;       ///< Kernels launched.
  std::uint64_t compile_waits = 0;  ///< Calls of Program::run that had to wait for a compiler.
  std::uint64_t peak_bytes = 0;     ///< The most memory held at once for weights and other tensors.
};

Stats stats();

}  // namespace braze
