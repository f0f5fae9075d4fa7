// Sharing work among the processor's threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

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

/// Gives each task an equal run of some items, a part at a time. One that has finished its own goes
/// on with the others', so that a slow or busy processor holds nobody up.
class Shares {
 public:
  Shares(std::int64_t items, std::int64_t tasks);

  /// Where the task's next items begin and end. They are none once all have been taken.
  std::pair<std::int64_t, std::int64_t> take(std::int64_t task);

 private:
  struct alignas(64) Run {
    std::atomic<std::int64_t> next;
    std::int64_t end;
  };

  /// A lone task needs only this.
  std::int64_t untaken_;
  std::vector<Run> runs_;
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
