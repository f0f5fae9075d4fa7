#include "base/interrupt.h"

#include <atomic>

#include "braze/options.h"

namespace braze {
namespace {

constexpr std::chrono::milliseconds poll_interval(100);

std::atomic<void (*)()> interrupt_check = nullptr;

}  // namespace

void set_interrupt_check(void (*check)()) {
  interrupt_check = check;
}

void InterruptPoller::poll() {
  const auto check = interrupt_check.load();
  if (const auto now = std::chrono::steady_clock::now(); check && now - last_ > poll_interval) {
    last_ = now;
    check();
  }
}

}  // namespace braze
