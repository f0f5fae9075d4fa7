#include "runtime/replays.h"

#include <algorithm>
#include <utility>

#include "base/overloaded.h"
#include "base/small_buffer.h"
#include "jit/counters.h"
#include "jit/digest.h"
#include "runtime/executable.h"

namespace braze::runtime {
namespace {

using Piece = LaunchList::Piece;

/// On an H100 a replay takes the host 1.5 us, an update 0.2 and a launch 3. One kernel is
/// launched all the same, since it can then overlap its neighbours.
constexpr std::size_t least_commands = 2;
/// The device runs the first piece while the host updates the others, and a piece that is never the
/// same leaves the others their recordings.
constexpr std::size_t most_commands = 256;
/// Recording costs as much as two or three runs, so a piece must have recurred this often first.
constexpr int times_before_recording = 3;
constexpr std::size_t replays_per_generation = 64;
/// A call with more buffers than this allocates to list their addresses.
constexpr std::size_t usual_bases = 128;

template <typename... Values>
void append(std::string& bytes, const Values&... values) {
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof(Values)), ...);
}

Piece piece_of(const LaunchList& list, std::size_t begin, std::size_t end, std::size_t number) {
  Piece piece{begin, end};
  std::string fixed;
  append(fixed, list.owner.get(), number);
  for (std::size_t position = begin; position < end; ++position) {
    match(
        list.commands[position],
        [&](const KernelLaunch& kernel) {
          append(fixed, kernel.function, kernel.is_copy, kernel.shape.block, kernel.shape.cluster,
                 kernel.shape.shared_bytes);
          if (kernel.is_copy) {
            piece.placed.push_back(position);
          }
        },
        [&](const LibraryCall& call) {
          append(fixed, call.code);
          std::ranges::for_each(call.sizes, [&](std::int64_t size) { append(fixed, size); });
          piece.placed.push_back(position);
        });
  }
  piece.digest = jit::Digest().add(fixed).hex();
  return piece;
}

/// Tells whether two locations of two calls are one. A constant goes by its buffer's identity.
struct Placed {
  std::span<const std::uintptr_t> addresses;

  std::uintptr_t address_of(const Location& location) const {
    return location.constant != nullptr ? reinterpret_cast<std::uintptr_t>(location.constant)
                                        : addresses[location.base] + location.offset;
  }
};

/// Of two launches of one function.
bool are_equal(const KernelLaunch& a, const Placed& of_a, const KernelLaunch& b,
               const Placed& of_b) {
  const auto coincide = [&](const Location& x, const Location& y) {
    return of_a.address_of(x) == of_b.address_of(y);
  };
  if (!std::ranges::equal(a.buffers, b.buffers, coincide) ||
      !std::ranges::equal(a.mapped, b.mapped, coincide)) {
    return false;
  }
  return &a == &b || (a.shape.grid == b.shape.grid && (!a.maps || *a.maps == *b.maps) &&
                      std::ranges::equal(a.sizes, b.sizes, {}, &KernelLaunch::Size::value,
                                         &KernelLaunch::Size::value));
}

}  // namespace

std::vector<Piece> cut_into_pieces(const LaunchList& list, Recorded recorded) {
  std::vector<Piece> pieces;
  if (recorded == Recorded::nothing || list.is_provisional || list.dumps) {
    return pieces;
  }

  const auto ends_run = [&](const Command& command) {
    return recorded == Recorded::kernels && std::holds_alternative<LibraryCall>(command);
  };
  const std::span commands = list.commands;
  for (std::size_t begin = 0, length = 0; begin < commands.size(); begin += length + 1) {
    const std::span rest = commands.subspan(begin);
    length = std::ranges::find_if(rest, ends_run) - rest.begin();
    const std::size_t count = length < least_commands ? 0 : (length - 1) / most_commands + 1;
    for (std::size_t index = 0; index < count; ++index) {
      pieces.push_back(piece_of(list, begin + length * index / count,
                                begin + length * (index + 1) / count, pieces.size()));
    }
  }
  return pieces;
}

struct Replays::Call {
  Call(const List& list, const device::Device& device, device::Stream& stream,
       std::span<const device::BufferRef> bases)
      : list(list), stream(stream), launcher(*list, device, bases), room(bases.size()) {
    std::ranges::transform(bases, room.span().begin(), [](const device::BufferRef& base) {
      const void* start = base.buffer != nullptr ? base.buffer->address() : nullptr;
      return reinterpret_cast<std::uintptr_t>(start) + base.offset;
    });
  }

  device::Launch launch_at(std::size_t position) const {
    const auto& kernel = std::get<KernelLaunch>(list->commands[position]);
    return {*kernel.function, kernel.shape, launcher.arguments_of(kernel)};
  }

  const List& list;
  device::Stream& stream;
  const Launcher launcher;
  SmallBuffer<std::uintptr_t, usual_bases> room;
  const Placed placed = {room.span()};
};

class Replays::Replay {
 public:
  enum class Outcome : std::uint8_t { replayed, not_recorded, due };

  /// The key has addresses within the owner, which therefore must stay.
  explicit Replay(std::shared_ptr<const void> owner) : owner_(std::move(owner)) {}

  Outcome try_to_replay(const Piece& piece, const Call& call) {
    const std::scoped_lock lock(mutex_);
    if (!recording_) {
      return ++times_ == times_before_recording ? Outcome::due : Outcome::not_recorded;
    }
    update(piece, call);
    recording_->replay(call.stream);
    jit::counters().launches.add();
    return Outcome::replayed;
  }

  void prepare(const Piece& piece, const Call& call) {
    const std::scoped_lock lock(mutex_);
    if (recording_) {
      update(piece, call);
    }
  }

  /// Other threads go on launching meanwhile.
  void record(const Piece& piece, const Call& call, device::Recorder& recorder,
              device::SharedWorkspace& workspace) {
    const std::span commands = std::span(call.list->commands).first(piece.end).subspan(piece.begin);
    std::vector<std::size_t> steps;
    bool calls_library = false;
    for (std::size_t index = 0; index < commands.size(); ++index) {
      const auto* kernel = std::get_if<KernelLaunch>(&commands[index]);
      calls_library |= kernel == nullptr;
      if (kernel == nullptr || call.launcher.is_needed(*kernel)) {
        steps.push_back(index);
      }
    }

    const auto launch_of = [&](std::size_t step) {
      return call.launch_at(piece.begin + steps[step]);
    };
    const auto queue = [&](std::size_t step, device::Stream& stream) {
      call.launcher.queue(commands.subspan(steps[step], 1), stream);
    };
    auto recording = calls_library ? recorder.capture(workspace, steps.size(), queue)
                                   : recorder.build(steps.size(), launch_of);

    const std::scoped_lock lock(mutex_);
    recording_ = std::move(recording);
    steps_ = std::move(steps);
    remember(piece, call);
  }

 private:
  void remember(const Piece& piece, const Call& call) {
    list_ = call.list;
    begin_ = piece.begin;
    addresses_.assign(call.placed.addresses.begin(), call.placed.addresses.end());
  }

  void update(const Piece& piece, const Call& call) {
    if (list_ == call.list && std::ranges::equal(addresses_, call.placed.addresses)) {
      return;
    }

    // Should an update fail, the recording is neither the old call's nor the new one's.
    std::unique_ptr<device::Recording> recording = std::move(recording_);
    const Placed recorded = {addresses_};
    for (std::size_t step = 0; step < steps_.size(); ++step) {
      const std::size_t position = piece.begin + steps_[step];
      const auto* wanted = std::get_if<KernelLaunch>(&call.list->commands[position]);
      if (wanted != nullptr &&
          !are_equal(*wanted, call.placed,
                     std::get<KernelLaunch>(list_->commands[begin_ + steps_[step]]), recorded)) {
        recording->update(step, call.launch_at(position));
      }
    }
    remember(piece, call);
    recording_ = std::move(recording);
  }

  const std::shared_ptr<const void> owner_;
  std::mutex mutex_;
  std::int64_t times_ = 0;
  std::unique_ptr<device::Recording> recording_;
  /// For each of its steps, the command's position in the piece. Copies onto themselves have none.
  std::vector<std::size_t> steps_;

  /// The call that the recording is for now.
  List list_;
  std::size_t begin_ = 0;
  std::vector<std::uintptr_t> addresses_;
};

std::shared_ptr<Replays::Replay> Replays::replay_of(const Piece& piece, const Call& call) {
  // The replays of one recording wait for each other, so streams do not share one.
  thread_local std::string key;
  key = piece.digest;
  append(key, &call.stream);
  for (const std::size_t position : piece.placed) {
    match(
        call.list->commands[position],
        [&](const KernelLaunch& copy) { append(key, call.launcher.is_needed(copy)); },
        [&](const LibraryCall& library) {
          for (const Location& buffer : library.buffers) {
            append(key, call.placed.address_of(buffer));
          }
        });
  }

  // Recordings are destroyed after the lock is released.
  Known forgotten;
  const std::scoped_lock lock(mutex_);
  if (const auto found = recent_.find(key); found != recent_.end()) {
    return found->second;
  }
  const auto old = older_.find(key);
  auto replay = old != older_.end() ? old->second : std::make_shared<Replay>(call.list->owner);
  if (recent_.size() >= replays_per_generation * call.list->pieces.size()) {
    forgotten = std::exchange(older_, std::exchange(recent_, {}));
  }
  recent_.emplace(key, replay);
  return replay;
}

device::SharedWorkspace& Replays::workspace_of(const device::Stream& stream) {
  const std::scoped_lock lock(mutex_);
  return workspaces_[&stream];
}

void Replays::run(const List& list, device::Stream& stream,
                  std::span<const device::BufferRef> bases) {
  const Call call(list, device_, stream, bases);
  const std::span commands = list->commands;
  std::vector<std::pair<const Piece*, std::shared_ptr<Replay>>> due;
  std::size_t queued = 0;
  for (const Piece& piece : list->pieces) {
    call.launcher.queue(commands.first(piece.begin).subspan(queued), stream);
    std::shared_ptr<Replay> replay = replay_of(piece, call);
    const Replay::Outcome outcome = replay->try_to_replay(piece, call);
    queued = outcome == Replay::Outcome::replayed ? piece.end : piece.begin;
    if (outcome == Replay::Outcome::due) {
      due.emplace_back(&piece, std::move(replay));
    }
  }
  call.launcher.queue(commands.subspan(queued), stream);

  // The device has all its work by now.
  for (const auto& [piece, replay] : due) {
    replay->record(*piece, call, *device_.recorder(), workspace_of(stream));
  }
}

void Replays::prepare(const List& list, device::Stream& stream,
                      std::span<const device::BufferRef> bases) {
  const Call call(list, device_, stream, bases);
  for (const Piece& piece : list->pieces) {
    replay_of(piece, call)->prepare(piece, call);
  }
}

}  // namespace braze::runtime
