#include "drivers/cpu/team.h"

#include <utility>

#include "drivers/cpu/openmp.h"
#include "drivers/cpu/thread_pool.h"

namespace braze::cpu {
namespace {

thread_local int thread_limit = 0;

}  // namespace

ThreadLimit::ThreadLimit(int threads) : outer_(std::exchange(thread_limit, threads)) {}

ThreadLimit::~ThreadLimit() {
  thread_limit = outer_;
}

int Team::size() const {
  if (thread_limit > 0) {
    return std::min(thread_limit, std::max(usual_size_, processors_));
  }
  const Openmp* openmp = processors_ > 0 ? Openmp::find() : nullptr;
  return openmp != nullptr ? std::min(openmp->max_threads(), processors_) : usual_size_;
}

int Team::members_for(std::int64_t useful) const {
  return useful <= 1 ? 1 : static_cast<int>(std::min<std::int64_t>(useful, size()));
}

void Team::run(Job& job) const {
  const Openmp* openmp = Openmp::find();
  if (openmp == nullptr || !openmp->run_if_spinning(job)) {
    run_on_pool(job, size());
  }
}

}  // namespace braze::cpu
