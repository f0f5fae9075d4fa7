// Runs launch lists as recordings. A list is cut into pieces, and a piece's recording serves every
// call on its stream that has the same kernels there: their grids and arguments are updated. So a
// server's shapes and a decoder's steps share a few recordings, which own no tensors.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "device/recording.h"
#include "runtime/launch_list.h"

namespace braze::runtime {

/// What of a list is recorded.
enum class Recorded : std::uint8_t {
  nothing,
  /// The runs of launches between its library calls.
  kernels,
  /// Library calls too, which have to be captured, and serve only the same addresses again.
  everything,
};

/// For LaunchList::pieces.
std::vector<LaunchList::Piece> cut_into_pieces(const LaunchList& list, Recorded recorded);

/// Any thread may use it.
class Replays {
 public:
  using List = std::shared_ptr<const LaunchList>;

  explicit Replays(device::Device& device) : device_(device) {}

  /// LaunchList::run, for a stream that is not being captured.
  void run(const List& list, device::Stream& stream, std::span<const device::BufferRef> bases);
  /// Updates the recordings that such a run would replay, and queues nothing.
  void prepare(const List& list, device::Stream& stream, std::span<const device::BufferRef> bases);

 private:
  class Replay;
  struct Call;
  /// By the bytes of all that cannot be updated.
  using Known = std::unordered_map<std::string, std::shared_ptr<Replay>>;

  std::shared_ptr<Replay> replay_of(const LaunchList::Piece& piece, const Call& call);
  device::SharedWorkspace& workspace_of(const device::Stream& stream);

  device::Device& device_;
  std::mutex mutex_;
  std::unordered_map<const device::Stream*, device::SharedWorkspace> workspaces_;
  /// When `recent_` is full it becomes `older_`, and those that were there are forgotten.
  Known recent_;
  Known older_;
};

}  // namespace braze::runtime
