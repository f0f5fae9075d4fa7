#include "drivers/cpu/fork.h"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>

namespace braze::cpu {
namespace {

// glibc's default lock lets readers in while a writer waits, which is what lets guards nest.
pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

// Looked up at run time: the process may hold a libgomp, such as a Python wheel's, from before
// OpenMP 5, and a reference to this would keep Braze from loading at all.
decltype(&omp_pause_resource_all) pause_openmp = nullptr;

bool dismissed = false;
bool usable = true;

void before_fork() {
  pthread_rwlock_wrlock(&gate);
  dismissed = usable && pause_openmp != nullptr && pause_openmp(omp_pause_soft) == 0;
}

void in_parent() {
  pthread_rwlock_unlock(&gate);
}

/// The lock cannot be released: its owner had another thread id.
void in_child() {
  pthread_rwlock_init(&gate, nullptr);
  usable = dismissed;
}

void install_handlers() {
  pause_openmp =
      reinterpret_cast<decltype(pause_openmp)>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));
  pthread_atfork(before_fork, in_parent, in_child);
}

}  // namespace

ForkGuard::ForkGuard() {
  pthread_rwlock_rdlock(&gate);
}

ForkGuard::~ForkGuard() {
  pthread_rwlock_unlock(&gate);
}

void prepare_for_forks() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, install_handlers);
}

bool openmp_is_usable() {
  return usable;
}

}  // namespace braze::cpu
