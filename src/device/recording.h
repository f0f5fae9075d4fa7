// Work that a device queues again as a whole.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "device/device.h"

namespace braze::device {

/// Steps that are queued again as a whole, at the addresses that they had. It serves one thread at
/// a time.
class Recording {
 public:
  virtual ~Recording() = default;

  virtual void replay(Stream& stream) = 0;
  /// Gives a step that was one launch of that function another grid and other arguments, in the
  /// replays that are not queued yet.
  virtual void amend(std::size_t step, const Function& function, const LaunchShape& shape,
                     std::span<const Argument> arguments) = 0;
};

/// Queues one of a recording's steps.
using QueueStep = std::function<void(std::size_t step, Stream&)>;

class Pool;

/// The memory that some recordings share, for what libraries allocate. They must all be replayed on
/// one stream, and the last of them frees it. Only a Recorder may use it.
using SharedWorkspace = std::weak_ptr<Pool>;

class Recorder {
 public:
  virtual ~Recorder() = default;

  /// What so many steps queue, without running it. Null if that fails.
  virtual std::unique_ptr<Recording> record(SharedWorkspace& workspace, std::size_t steps,
                                            const QueueStep& queue) = 0;
};

}  // namespace braze::device
