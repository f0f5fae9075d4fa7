// Keeping OpenMP usable in the child of a fork, which inherits its pool but none of the threads.
#pragma once

namespace braze::cpu {

/// From now on, a fork first dismisses OpenMP's threads; the parent and the child each start their
/// own when next they need them.
void prepare_for_forks();

/// False in the child of a fork that could not dismiss them, where waking them would hang.
bool openmp_is_usable();

}  // namespace braze::cpu
