// Sharing work among the processor's threads.
#pragma once

#include <cstdint>
#include <mutex>

#include "base/fork_guard.h"

namespace braze::cpu {

using Task = void (*)(const void* context, std::int64_t number);

/// Runs tasks 0 to count - 1, which must not throw, each thread taking a run of them. A single task
/// wakes no thread. Callers take turns at the whole team, so together they use no more than one.
void run_tasks(std::int64_t count, int threads, Task task, const void* context);

/// While one exists, this thread has the team, and a library's parallel regions get `threads`.
class Turn {
 public:
  explicit Turn(int threads);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

 private:
  ForkGuard guard_;
  std::unique_lock<std::mutex> lock_;
  int usual_threads_;
};

/// Inside the application's own parallel region, the other processors are taken.
bool can_have_team();

template <typename Body>
void for_each_task(std::int64_t count, int threads, const Body& body) {
  run_tasks(
      count, threads,
      [](const void* context, std::int64_t number) {
        (*static_cast<const Body*>(context))(number);
      },
      &body);
}

}  // namespace braze::cpu
