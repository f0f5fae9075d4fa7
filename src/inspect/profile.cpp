#include "inspect/profile.h"

#include <algorithm>

namespace braze::inspect {
namespace {

/// The first warms the caches.
constexpr int rounds = 10;

}  // namespace

std::vector<std::vector<double>> times_of_each(device::Stream& stream, std::size_t count,
                                               const std::function<void(std::size_t)>& work) {
  std::vector<std::vector<double>> times(count);
  for (int round = 0; round < rounds; ++round) {
    std::vector<std::unique_ptr<device::Event>> events;
    events.push_back(stream.record());
    for (std::size_t i = 0; i < count; ++i) {
      work(i);
      events.push_back(stream.record());
    }
    std::ranges::for_each(events, [](const auto& event) { event->wait(); });
    for (std::size_t i = 0; i < count && round > 0; ++i) {
      times[i].push_back(events[i + 1]->seconds_since(*events[i]));
    }
  }

  std::ranges::for_each(times, std::ranges::sort);
  return times;
}

void profile(const Trial& trial, Explanation& explanation) {
  const auto times = times_of_each(trial.device->default_stream(), trial.steps.size(),
                                   [&](std::size_t step) { trial.run(step); });
  for (std::size_t step = 0; step < times.size(); ++step) {
    explanation.steps[step].seconds = times[step][times[step].size() / 2];
  }
}

void find_bounds(jit::Context& context, Explanation& explanation) {
  if (explanation.copy_rate == 0) {
    explanation.copy_rate = copy_rate(context);
  }
  for (Explanation::Step& step : explanation.steps) {
    const double moving = static_cast<double>(step.bytes) / explanation.copy_rate;
    double computing = 0;
    if (step.flops > 0) {
      double& rate = explanation.matmul_rates[step.operand_type];
      rate = rate == 0 ? matmul_rate(context, step.operand_type) : rate;
      computing = static_cast<double>(step.flops) / rate;
    }

    // A step that is quicker than memory has its data in a cache.
    step.is_bound_by_arithmetic = computing > moving || (computing > 0 && moving > step.seconds);
    const double bound = step.is_bound_by_arithmetic ? computing : moving;
    step.share_of_bound = step.seconds > 0 ? bound / step.seconds : 0;
  }
}

}  // namespace braze::inspect
