// Sharing work among the processor's threads.
#pragma once

#include <cstdint>

namespace braze::cpu {

using Task = void (*)(const void* context, std::int64_t number);

/// Runs tasks 0 to count - 1, which must not throw, each thread taking a run of them. A single task
/// wakes no thread. Callers take turns at the whole team, so together they use no more than one.
void run_tasks(std::int64_t count, int threads, Task task, const void* context);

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
