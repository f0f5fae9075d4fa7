#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "braze/kernel.h"
#include "braze/options.h"

namespace braze {

/// A value for each of a kernel's compile-time parameters, by the name of its macro.
using Parameters = std::map<std::string, std::int64_t>;

/// One candidate that the tuner has tried.
struct Trial {
  Parameters parameters;
  Dim3 block;
  double seconds = 0;
  /// Why it was dropped; empty if it was not.
  std::string problem;
};

struct TuneOptions {
  /// The values to try for each macro. The first ones give the results that all must agree with.
  std::map<std::string, std::vector<std::int64_t>> parameters;
  /// Without this, the process's option. `off` takes a cached winner, or else the first values.
  std::optional<Tune> mode;
  /// How far floats may differ, relative to their size. Without this, it suits their type.
  std::optional<double> tolerance;
  /// Called after each trial, and again for one that was timed and then found to be wrong.
  std::function<void(const Trial&)> progress;
};

/// The winner: call `kernel.launch(launch, ...)`.
struct Tuned {
  Kernel kernel;
  Launch launch;
  Parameters parameters;
  /// Its time when it won; 0 if it never was timed.
  double seconds = 0;
  /// How many candidates this call timed; 0 if the winner came from the cache.
  int trials = 0;
};

/// Finds the fastest parameters for a kernel, and the fastest block unless the launch fixes one.
///
/// Candidates run on copies of the tensors, which stay untouched; memory that is passed as a bare
/// pointer is not copied. The winner is cached by device, source and the sizes' powers of two,
/// and its results are checked again before it serves other sizes.
Tuned tune(const Kernel& kernel, const std::function<Launch(const Parameters&)>& launch,
           const std::vector<Argument>& arguments, const TuneOptions& options = {});

inline Tuned tune(const Kernel& kernel, const Launch& launch,
                  const std::vector<Argument>& arguments, const TuneOptions& options = {}) {
  return tune(kernel, [&](const Parameters&) { return launch; }, arguments, options);
}

}  // namespace braze
