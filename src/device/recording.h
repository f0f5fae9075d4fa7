// Work that a device queues again as a whole.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "device/device.h"

namespace braze::device {

/// What Stream::launch takes.
struct Launch {
  const Function& function;
  const LaunchShape& shape;
  std::span<const Argument> arguments;
};

/// Steps that are queued again as a whole, at the addresses that they had. It serves one thread at
/// a time.
class Recording {
 public:
  virtual ~Recording() = default;

  virtual void replay(Stream& stream) = 0;
  /// Gives a step that was one launch of that function another grid and other arguments, in the
  /// replays that are not queued yet.
  virtual void update(std::size_t step, const Launch& launch) = 0;
};

class Pool;

/// The memory that some recordings share, for what libraries allocate. They must all be replayed on
/// one stream, and the last of them frees it. Only a Recorder may use it.
using SharedWorkspace = std::weak_ptr<Pool>;

/// Each method records so many steps without running them, and gives null if that fails.
class Recorder {
 public:
  using LaunchOf = std::function<Launch(std::size_t step)>;
  using QueueStep = std::function<void(std::size_t step, Stream&)>;

  virtual ~Recorder() = default;

  /// Each step is one launch. Other threads may do anything meanwhile.
  virtual std::unique_ptr<Recording> build(std::size_t steps, const LaunchOf& launch_of) = 0;
  /// A step may be any work. Meanwhile, another thread's wait for the whole device fails.
  virtual std::unique_ptr<Recording> capture(SharedWorkspace& workspace, std::size_t steps,
                                             const QueueStep& queue) = 0;
};

}  // namespace braze::device
