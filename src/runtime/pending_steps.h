// The steps of a decoding that are queued on a device, and may still turn out to have failed.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <optional>

#include "jit/deferred_errors.h"

namespace braze::runtime {

/// It learns a step's outcome when someone reads a result, so it makes no step wait for another.
class PendingSteps {
 public:
  /// Adds a step that found the KV cache `start` long, with its own deferred errors. Returns those
  /// of its results, which fail too if an earlier step does.
  DeferredErrors::List add(std::int64_t start, DeferredErrors::List errors);

  /// Forgets the steps that are known to have passed. If one is known to have failed, it also
  /// forgets that and all later ones, and returns the length that the cache had before it.
  std::optional<std::int64_t> take_back_failed();

  /// Forgets the steps of which nothing is left in a cache of this length.
  void truncate(std::int64_t length);

  /// Waits for all, and throws if one has failed.
  void settle() const;
  /// Waits for all if there are many, which bounds the memory of a caller who reads no result.
  void limit() const;

 private:
  struct Outcome {
    /// None once the step has passed.
    DeferredErrors errors;
    std::atomic<bool> has_failed = false;
  };

  struct Step {
    std::int64_t start;
    std::shared_ptr<Outcome> outcome;
    /// Finds the outcome, and throws if it is a failure.
    DeferredErrors::DeferredError check;
  };

  std::deque<Step> steps_;
};

}  // namespace braze::runtime
