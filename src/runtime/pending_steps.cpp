#include "runtime/pending_steps.h"

#include <algorithm>

#include "braze/error.h"

namespace braze::runtime {
namespace {

/// Below the number of deferred errors at which a call that takes a result would wait for it.
constexpr std::size_t most_pending_steps = 48;

}  // namespace

DeferredErrors::List PendingSteps::add(std::int64_t start, DeferredErrors::List errors) {
  if (errors) {
    const auto outcome = std::make_shared<Outcome>();
    outcome->errors.replace(std::move(errors));
    const auto check = [outcome] {
      try {
        outcome->errors.rethrow();
      } catch (const Error&) {
        outcome->has_failed = true;
        throw;
      }
    };
    steps_.push_back({start, outcome, std::make_shared<const std::function<void()>>(check)});
  }
  if (steps_.empty()) {
    return nullptr;
  }

  std::vector<DeferredErrors::DeferredError> checks;
  std::ranges::transform(steps_, std::back_inserter(checks), &Step::check);
  return std::make_shared<const decltype(checks)>(std::move(checks));
}

std::optional<std::int64_t> PendingSteps::take_back_failed() {
  std::erase_if(steps_, [](const Step& step) { return !step.outcome->errors.pending(); });
  const auto failed = std::ranges::find_if(
      steps_, [](const Step& step) { return step.outcome->has_failed.load(); });
  if (failed == steps_.end()) {
    return std::nullopt;
  }
  const std::int64_t length = failed->start;
  steps_.erase(failed, steps_.end());
  return length;
}

void PendingSteps::truncate(std::int64_t length) {
  std::erase_if(steps_, [&](const Step& step) { return step.start >= length; });
}

void PendingSteps::settle() const {
  std::ranges::for_each(steps_, [](const Step& step) { (*step.check)(); });
}

void PendingSteps::limit() const {
  if (steps_.size() >= most_pending_steps) {
    settle();
  }
}

}  // namespace braze::runtime
