#include "runtime/replays.h"

#include <utility>

#include "base/overloaded.h"
#include "jit/counters.h"

namespace braze::runtime {
namespace {

/// A replay costs the host about as much as this many launches.
constexpr std::size_t least_commands = 4;
/// The device runs the first piece while the host amends the others, and a piece that is never the
/// same, as with an output that the caller keeps, leaves the others their recordings.
constexpr std::size_t most_commands = 48;
/// Recording costs as much as a few runs, so a piece must have recurred this often first.
constexpr int times_before_recording = 3;
constexpr std::size_t pieces_per_generation = 256;

template <typename... Values>
void append(std::string& bytes, const Values&... values) {
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof(Values)), ...);
}

std::uintptr_t address_of(const Location& location, const Launcher& launcher) {
  const auto [buffer, offset] = launcher.place(location);
  return buffer != nullptr ? reinterpret_cast<std::uintptr_t>(buffer->address()) + offset : 0;
}

void append_fixed(std::string& bytes, const Command& command, const Launcher& launcher) {
  append(bytes, command.index());
  match(
      command,
      [&](const KernelLaunch& kernel) {
        append(bytes, kernel.function, launcher.is_needed(kernel), kernel.shape.block,
               kernel.shape.cluster, kernel.shape.shared_bytes);
      },
      [&](const LibraryCall& call) {
        append(bytes, call.code);
        for (const std::int64_t size : call.sizes) {
          append(bytes, size);
        }
        for (const Location& buffer : call.buffers) {
          append(bytes, address_of(buffer, launcher));
        }
      });
}

/// Empty unless the command launches a kernel.
void write_amendable(std::string& bytes, const Command& command, const Launcher& launcher) {
  bytes.clear();
  const auto* kernel = std::get_if<KernelLaunch>(&command);
  if (kernel == nullptr || !launcher.is_needed(*kernel)) {
    return;
  }
  append(bytes, kernel->shape.grid);
  for (const Location& buffer : kernel->buffers) {
    append(bytes, address_of(buffer, launcher));
  }
  for (std::size_t index = 0; index < kernel->mapped.size(); ++index) {
    append(bytes, address_of(kernel->mapped[index], launcher));
    (*kernel->maps)[index].map([&](std::int64_t size) {
      append(bytes, size);
      return size;
    });
  }
  for (const KernelLaunch::Size& size : kernel->sizes) {
    append(bytes, size.value);
  }
}

}  // namespace

class Replays::Piece {
 public:
  Piece(std::shared_ptr<const void> owner, device::SharedWorkspace& workspace)
      : owner_(std::move(owner)), workspace_(workspace) {}

  void run(std::span<const Command> commands, const Launcher& launcher, device::Device& device,
           device::Stream& stream) {
    const std::scoped_lock lock(mutex_);
    if (recording_) {
      amend(commands, launcher);
      jit::counters().launches.add();
    } else if (++times_ == times_before_recording) {
      record(commands, launcher, device);
    }
    recording_ ? recording_->replay(stream) : launcher.queue(commands, stream);
  }

 private:
  void record(std::span<const Command> commands, const Launcher& launcher, device::Device& device) {
    amendable_.resize(commands.size());
    recording_ = device.recorder()->record(
        workspace_, commands.size(), [&](std::size_t step, device::Stream& recorder) {
          launcher.queue(commands.subspan(step, 1), recorder);
          write_amendable(amendable_[step], commands[step], launcher);
        });
  }

  void amend(std::span<const Command> commands, const Launcher& launcher) {
    thread_local std::string wanted;
    for (std::size_t step = 0; step < commands.size(); ++step) {
      write_amendable(wanted, commands[step], launcher);
      if (wanted != amendable_[step]) {
        const auto& kernel = std::get<KernelLaunch>(commands[step]);
        recording_->amend(step, *kernel.function, kernel.shape, launcher.arguments_of(kernel));
        amendable_[step] = wanted;
      }
    }
  }

  /// Of the functions and the calls, whose addresses are in the key.
  std::shared_ptr<const void> owner_;
  device::SharedWorkspace& workspace_;

  std::mutex mutex_;
  std::int64_t times_ = 0;
  std::unique_ptr<device::Recording> recording_;
  /// What the recording has now, for each command.
  std::vector<std::string> amendable_;
};

std::shared_ptr<Replays::Piece> Replays::piece_for(const std::string& key, const LaunchList& list,
                                                   const device::Stream& stream) {
  // Recordings are destroyed after the lock is released.
  Pieces forgotten;
  const std::scoped_lock lock(mutex_);
  if (const auto found = recent_.find(key); found != recent_.end()) {
    return found->second;
  }

  const auto old = older_.find(key);
  auto piece =
      old != older_.end() ? old->second : std::make_shared<Piece>(list.owner, workspaces_[&stream]);
  if (recent_.size() == pieces_per_generation) {
    forgotten = std::exchange(older_, std::exchange(recent_, {}));
  }
  recent_.emplace(key, piece);
  return piece;
}

void Replays::run(const LaunchList& list, device::Device& device, device::Stream& stream,
                  std::span<const device::BufferRef> bases) {
  const std::size_t total = list.commands.size();
  if (list.is_provisional || list.dumps || total < least_commands || device.recorder() == nullptr) {
    return list.run(device, stream, bases);
  }

  const Launcher launcher(list, device, bases);
  const std::size_t count = (total + most_commands - 1) / most_commands;
  thread_local std::string key;
  for (std::size_t index = 0; index < count; ++index) {
    const std::span commands =
        std::span(list.commands).first(total * (index + 1) / count).subspan(total * index / count);
    // The replays of one recording wait for each other, so streams do not share one.
    key.clear();
    append(key, list.owner.get(), &stream, index);
    for (const Command& command : commands) {
      append_fixed(key, command, launcher);
    }
    piece_for(key, list, stream)->run(commands, launcher, device, stream);
  }
}

}  // namespace braze::runtime
