// Runs a launch list as one recording, once it has come several times with the same addresses. An
// allocator that caches gives those to a server's repeated shapes.
#pragma once

#include <list>
#include <mutex>

#include "runtime/launch_list.h"

namespace braze::runtime {

/// Any thread may use it.
class Replays {
 public:
  /// LaunchList::run, for a stream that is not being captured.
  void run(const std::shared_ptr<const LaunchList>& list, device::Device& device,
           device::Stream& stream, std::span<const device::Place> bases);

 private:
  struct Call {
    std::shared_ptr<const LaunchList> list;
    std::vector<std::uintptr_t> addresses;
    std::int64_t times = 0;
    std::shared_ptr<const device::Recording> recording = nullptr;
  };

  /// With the lock held.
  Call& remember(Call call);

  std::mutex mutex_;
  /// The latest first.
  std::list<Call> calls_;
};

}  // namespace braze::runtime
