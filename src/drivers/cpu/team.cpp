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

Shares::Shares(std::int64_t items, std::int64_t tasks)
    : untaken_(items), runs_(tasks > 1 ? tasks : 0) {
  for (std::int64_t task = 0; task < std::ssize(runs_); ++task) {
    runs_[task].next = items * task / tasks;
    runs_[task].end = items * (task + 1) / tasks;
  }
}

std::pair<std::int64_t, std::int64_t> Shares::take(std::int64_t task) {
  if (runs_.empty()) {
    return {0, std::exchange(untaken_, 0)};
  }
  for (std::size_t i = 0; i < runs_.size(); ++i) {
    Run& run = runs_[(task + i) % runs_.size()];
    for (std::int64_t begin = run.next; begin < run.end;) {
      const std::int64_t end = begin + (run.end - begin + 1) / 2;
      if (run.next.compare_exchange_weak(begin, end)) {
        return {begin, end};
      }
    }
  }
  return {0, 0};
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
