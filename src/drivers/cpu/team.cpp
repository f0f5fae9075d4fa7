#include "drivers/cpu/team.h"

#include <omp.h>

#include <mutex>

#include "base/fork_guard.h"
#include "drivers/cpu/fork.h"

namespace braze::cpu {

void run_tasks(std::int64_t count, int threads, Task task, const void* context) {
  // Inside the application's own parallel region, the other processors are taken.
  if (count <= 1 || threads == 1 || !openmp_is_usable() || omp_in_parallel() != 0) {
    for (std::int64_t number = 0; number < count; ++number) {
      task(context, number);
    }
    return;
  }

  static std::mutex turn;
  const ForkGuard guard;
  const std::scoped_lock lock(turn);

  // The whole team even for a few tasks: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel for schedule(static) num_threads(threads)
  for (std::int64_t number = 0; number < count; ++number) {
    task(context, number);
  }
}

}  // namespace braze::cpu
