// What the processor can do, and how much of it this process may use.
#pragma once

#include <sched.h>

#include <optional>
#include <string>

#include "device/target.h"
#include "drivers/cpu/team.h"

namespace braze::cpu {

/// As the threads option says, or else OMP_NUM_THREADS, the affinity mask and the quota.
Team host_team();

/// The best of the named targets that this processor runs, so that machines of one class share
/// their compiled kernels, with this process's threads. Throws `unavailable` on
/// an architecture that has none.
device::Target host_target();

/// Those that the process may use, whichever of them the calling thread is bound to.
cpu_set_t process_affinity();

/// The make and model.
std::string processor_name();

/// How many processors' time the process's control groups allow, rounded up, if they limit it.
/// /proc and /sys are looked for under `root`.
std::optional<int> processor_quota(const std::string& root = "");

/// The last-level cache that so many threads can use. A processor of several dies reports that of
/// them all, of which a core reaches only its own.
std::optional<std::int64_t> last_cache_bytes(int threads, const std::string& root = "");

}  // namespace braze::cpu
