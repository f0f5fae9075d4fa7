#include "drivers/cpu/fork.h"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>

namespace braze::cpu {
namespace {

// Looked up at run time: the process may hold a libgomp, such as a Python wheel's, from before
// OpenMP 5, and a reference to this would keep Braze from loading at all.
decltype(&omp_pause_resource_all) pause_openmp = nullptr;

/// Each thread has a pool of its own, and only that of the one that forks matters to the child.
thread_local bool dismissed = false;
bool usable = true;

void before_fork() {
  dismissed = usable && pause_openmp != nullptr && pause_openmp(omp_pause_soft) == 0;
}

void in_child() {
  usable = dismissed;
}

void install_handlers() {
  pause_openmp =
      reinterpret_cast<decltype(pause_openmp)>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));
  pthread_atfork(before_fork, nullptr, in_child);
}

}  // namespace

void prepare_for_forks() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, install_handlers);
}

bool openmp_is_usable() {
  return usable;
}

}  // namespace braze::cpu
