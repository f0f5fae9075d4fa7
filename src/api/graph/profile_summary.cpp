// Where a profile's time goes, in one screen.
#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "base/format.h"
#include "braze/explain.h"

namespace braze {
namespace {

constexpr std::size_t most_slow_steps = 10;

}  // namespace

std::string brief_provenance(const Explanation::Step& step) {
  const std::vector<std::string>& names = step.provenance;
  return names.size() > 1 ? format("{} and {} more", names[0], names.size() - 1) : join(names);
}

ProfileSummary summarize(const Explanation& explanation) {
  ProfileSummary summary;
  for (const Explanation::Step& step : explanation.steps) {
    auto kind = std::ranges::find(summary.kinds, step.kind, &ProfileSummary::Kind::name);
    if (kind == summary.kinds.end()) {
      kind = summary.kinds.insert(kind, {step.kind});
    }
    ++kind->steps;
    kind->seconds += step.total_seconds();
    summary.seconds += step.total_seconds();
  }
  std::ranges::sort(summary.kinds, std::greater(), &ProfileSummary::Kind::seconds);

  summary.slowest.resize(explanation.steps.size());
  std::iota(summary.slowest.begin(), summary.slowest.end(), 0);
  std::ranges::sort(summary.slowest, std::greater(),
                    [&](std::size_t step) { return explanation.steps[step].total_seconds(); });
  summary.slowest.resize(std::min(summary.slowest.size(), most_slow_steps));

  summary.bounds = format("a copy moves {:.4g} GB/s", explanation.copy_rate / 1e9);
  for (const auto& [type, rate] : explanation.matmul_rates) {
    summary.bounds += format(", a matmul of {} does {:.4g} TFLOP/s", type, rate / 1e12);
  }
  return summary;
}

std::string profile_text(const Explanation& explanation) {
  const ProfileSummary summary = summarize(explanation);
  const auto time_text = [&](double seconds) {
    return format("{:10.1f} {:4.0f}%", seconds * 1e6, 100 * summary.share_of(seconds));
  };

  std::string text = format("{:.1f} us in all; {}\n", summary.seconds * 1e6, summary.bounds);
  text += "\nsteps         us  time  kind\n";
  for (const auto& [name, steps, seconds] : summary.kinds) {
    text += format("{:5} {}  {}\n", steps, time_text(seconds), name);
  }

  text += "\n step         us  time   share of its bound  kind\n";
  for (const std::size_t number : summary.slowest) {
    const Explanation::Step& step = explanation.steps[number];
    text += format("{:5} {}  {:4.0f}% of {:10}  {}{}\n", number, time_text(step.total_seconds()),
                   100 * step.share_of_bound, step.bound(), step.kind,
                   step.runs > 1 ? format(", run {} times", step.runs) : "");
    if (!step.provenance.empty()) {
      text += format("{:12}{}\n", "", brief_provenance(step));
    }
  }
  return text;
}

}  // namespace braze
