#include "base/fork_guard.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace braze {
namespace {

std::atomic<int> guarded_threads = 0;
std::atomic<int> forks_under_way = 0;
thread_local int depth = 0;

/// Forks are rare, and polling leaves no list of waiters for a child to inherit.
void wait_for_zero(const std::atomic<int>& count) {
  while (count != 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void before_fork() {
  ++forks_under_way;
  // A compiler that forks to run a linker must not wait for itself.
  if (depth == 0) {
    wait_for_zero(guarded_threads);
  }
}

void in_parent() {
  --forks_under_way;
}

void in_child() {
  forks_under_way = 0;
  guarded_threads = depth > 0 ? 1 : 0;
}

}  // namespace

ForkGuard::ForkGuard() {
  [[maybe_unused]] static const int registered = pthread_atfork(before_fork, in_parent, in_child);
  if (depth++ > 0) {
    return;
  }

  ++guarded_threads;
  while (forks_under_way != 0) {
    --guarded_threads;
    wait_for_zero(forks_under_way);
    ++guarded_threads;
  }
}

ForkGuard::~ForkGuard() {
  if (--depth == 0) {
    --guarded_threads;
  }
}

}  // namespace braze
