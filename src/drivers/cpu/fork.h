// Keeping the CPU usable in the child of a fork, which inherits every lock and pool of threads but
// only one of the threads.
#pragma once

namespace braze::cpu {

/// While one exists, a fork by another thread waits. One surrounds all that takes a lock, ours or a
/// library's. Any number may exist at once, and they may nest.
class ForkGuard {
 public:
  ForkGuard();
  ~ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
};

/// From now on, a fork first dismisses OpenMP's threads; the parent and the child each start their
/// own when next they need them.
void prepare_for_forks();

/// False in the child of a fork that could not dismiss them, where waking them would hang.
bool openmp_is_usable();

}  // namespace braze::cpu
