#include "drivers/cpu/team.h"

#include <omp.h>

#include "drivers/cpu/fork.h"

namespace braze::cpu {

Turn::Turn(int threads) : usual_threads_(omp_get_max_threads()) {
  static std::mutex turn;
  if (threads > 1) {
    lock_ = std::unique_lock(turn);
  }
  omp_set_num_threads(threads);
}

Turn::~Turn() {
  omp_set_num_threads(usual_threads_);
}

bool can_have_team() {
  return openmp_is_usable() && omp_in_parallel() == 0;
}

void run_tasks(std::int64_t count, int threads, Task task, const void* context) {
  if (count <= 1 || threads == 1 || !can_have_team()) {
    for (std::int64_t number = 0; number < count; ++number) {
      task(context, number);
    }
    return;
  }

  // The whole team even for a few tasks: libgomp ends the threads that a smaller one leaves out.
  const Turn turn(threads);
#pragma omp parallel for schedule(static) num_threads(threads)
  for (std::int64_t number = 0; number < count; ++number) {
    task(context, number);
  }
}

}  // namespace braze::cpu
