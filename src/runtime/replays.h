// Runs launch lists as recordings, a few dozen commands to each. A recording serves every call that
// has the same kernels and the same library calls at the same addresses, which an allocator that
// caches gives to a server's repeated shapes and to a decoder's steps. The kernels' grids and
// arguments are amended.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "device/recording.h"
#include "runtime/launch_list.h"

namespace braze::runtime {

/// Any thread may use it.
class Replays {
 public:
  /// LaunchList::run, for a stream that is not being captured.
  void run(const LaunchList& list, device::Device& device, device::Stream& stream,
           std::span<const device::BufferRef> bases);

 private:
  class Piece;
  /// By the bytes of all that cannot be amended.
  using Pieces = std::unordered_map<std::string, std::shared_ptr<Piece>>;

  std::shared_ptr<Piece> piece_for(const std::string& key, const LaunchList& list,
                                   const device::Stream& stream);

  std::mutex mutex_;
  std::unordered_map<const device::Stream*, device::SharedWorkspace> workspaces_;
  /// When `recent_` is full it becomes `older_`, and the pieces that were there are forgotten.
  Pieces recent_;
  Pieces older_;
};

}  // namespace braze::runtime
