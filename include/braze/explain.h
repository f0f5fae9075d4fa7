// What a program becomes: its kernels, why they end where they do, and how fast and right they are.
#pragma once

#include <optional>

#include "braze/explanation.h"
#include "braze/program.h"

namespace braze {

struct ExplainOptions {
  /// A call to explain, which is run on dense copies. Without one, the most likely plan is shown.
  std::optional<Tensors> inputs = std::nullopt;
  /// Whether to write the source of every variant.
  bool sources = false;
  /// Whether to time each step of the call.
  bool profile = false;
  /// Whether to compare each step of the call with the reference, which takes seconds for 10^9
  /// multiplications.
  bool check = false;
  /// Of earlier calls on the same device. The result has their steps first, and their rates.
  Explanation earlier = {};
};

/// Plans the program again, and so needs a compiler.
Explanation explain(const Program& program, const ExplainOptions& options = {});

/// Where a profile's time goes.
struct ProfileSummary {
  struct Kind {
    std::string name;
    std::size_t steps = 0;
    double seconds = 0;
  };

  double seconds = 0;
  /// The slowest first.
  std::vector<Kind> kinds;
  /// Positions in Explanation::steps of the ten slowest.
  std::vector<std::size_t> slowest;
  /// The device's rates, in words.
  std::string bounds;

  double share_of(double part) const { return seconds > 0 ? part / seconds : 0; }
};

ProfileSummary summarize(const Explanation& explanation);
/// The same as one screen of text.
std::string profile_text(const Explanation& explanation);
/// The first of its names, and how many more there are.
std::string brief_provenance(const Explanation::Step& step);

}  // namespace braze
