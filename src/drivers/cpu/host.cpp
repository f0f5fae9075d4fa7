#include "drivers/cpu/host.h"

#include <sched.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "braze/options.h"
#include "drivers/cpu/openmp.h"
#include "drivers/cpu/thread_pool.h"

namespace braze::cpu {
namespace {

const char* host_class() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("x86-64-v4")) {
    return !__builtin_cpu_supports("avx512vnni")  ? "x86-64-v4"
           : __builtin_cpu_supports("avx512bf16") ? "x86-64-v4-bf16"
                                                  : "x86-64-v4-vnni";
  }
  if (__builtin_cpu_supports("x86-64-v3")) {
    return __builtin_cpu_supports("avxvnni") ? "x86-64-v3-vnni" : "x86-64-v3";
  }
  return "x86-64";
#elif defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? "aarch64-dotprod" : "aarch64";
#else
  fail(ErrorKind::unavailable, "kernels can be made only for x86-64 and AArch64 processors");
#endif
}

/// The CPU quota of one group's folder, in either version of control groups. "max" and -1 mean no
/// limit.
std::optional<int> own_quota(const std::string& folder) {
  std::int64_t time = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> time >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> time;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (time <= 0 || period <= 0) {
    return std::nullopt;
  }
  return std::min<std::int64_t>((time - 1) / period + 1, INT_MAX);
}

int usable_processors() {
  const cpu_set_t mask = process_affinity();
  return std::min({CPU_COUNT(&mask), processor_quota().value_or(max_threads), max_threads});
}

}  // namespace

std::optional<int> processor_quota(const std::string& root) {
  std::optional<int> least;
  std::ifstream groups(root + "/proc/self/cgroup");

  // Each line is number:controllers:path, and version 2 names no controllers.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }

    // Every group above ours limits us too, and in a container only the topmost may be visible.
    const std::string mount =
        root + (controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    for (path += "/"; path.find('/') != std::string::npos;) {
      path.resize(path.rfind('/'));
      if (const std::optional<int> quota = own_quota(mount + path)) {
        least = std::min(*quota, least.value_or(*quota));
      }
    }
  }
  return least;
}

std::optional<std::int64_t> last_cache_bytes(int threads, const std::string& root) {
  std::optional<std::int64_t> bytes;
  for (int index = 0;; ++index) {
    const std::string folder =
        root + "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    std::int64_t kibibytes = 0;
    std::string sharers;
    if (!(std::ifstream(folder + "/size") >> kibibytes) ||
        !(std::ifstream(folder + "/shared_cpu_map") >> sharers)) {
      return bytes;
    }

    int processors = 0;
    for (const char digit : sharers) {
      processors += std::popcount(std::strtoul(std::string(1, digit).c_str(), nullptr, 16));
    }
    bytes = kibibytes * 1024 * ((threads - 1) / std::max(processors, 1) + 1);
  }
}

cpu_set_t process_affinity() {
  cpu_set_t mask;
  // It fails only where there are more processors than the set holds.
  if (sched_getaffinity(getpid(), sizeof mask, &mask) != 0) {
    std::memset(&mask, 0xff, sizeof mask);
  }
  if (const Openmp* openmp = Openmp::find()) {
    openmp->add_places(mask);
  }
  return mask;
}

Team host_team() {
  const int asked = options().threads;
  if (asked > max_threads) {
    fail_argument("the threads option (BRAZE_THREADS) is {}, but can be at most {}", asked,
                  max_threads);
  }
  if (asked > 0) {
    return Team(asked);
  }

  // As OpenMP does, this takes the first number of a list, and ignores anything else.
  const char* const variable = std::getenv("OMP_NUM_THREADS");
  const long wanted = variable != nullptr ? std::strtol(variable, nullptr, 10) : 0;
  const int processors = usable_processors();
  return {wanted > 0 && wanted < processors ? static_cast<int>(wanted) : processors, processors};
}

device::Target host_target() {
  device::Target target = device::named_target(host_class());
  target.compute_units = host_team().usual_size();

  const long reported = std::max(sysconf(_SC_LEVEL3_CACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE));
  target.cache_bytes =
      last_cache_bytes(target.compute_units).value_or(reported > 0 ? reported : target.cache_bytes);
  return target;
}

std::string processor_name() {
  std::ifstream processors("/proc/cpuinfo");
  for (std::string line; std::getline(processors, line);) {
    if (const std::size_t colon = line.find(": ");
        line.starts_with("model name") && colon != std::string::npos) {
      return line.substr(colon + 2);
    }
  }
  return "CPU";
}

}  // namespace braze::cpu
