// Lets the process stop work of unbounded length, such as a model's loop.
#pragma once

#include <chrono>

namespace braze {

/// Asks the check of set_interrupt_check some times a second, which may throw.
class InterruptPoller {
 public:
  void poll();

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace braze
