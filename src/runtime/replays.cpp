#include "runtime/replays.h"

#include <algorithm>

#include "jit/counters.h"

namespace braze::runtime {
namespace {

/// A replay costs the host about as much as this many launches.
constexpr std::size_t least_commands = 4;
/// Recording costs as much as a few runs, so it waits until a call looks like a habit.
constexpr int times_before_recording = 3;
constexpr std::size_t most_calls = 64;

}  // namespace

Replays::Call& Replays::remember(Call call) {
  const auto known = std::ranges::find_if(calls_, [&](const Call& each) {
    return each.list == call.list && each.addresses == call.addresses;
  });
  if (known != calls_.end()) {
    calls_.splice(calls_.begin(), calls_, known);
  } else {
    calls_.push_front(std::move(call));
    if (calls_.size() > most_calls) {
      calls_.pop_back();
    }
  }
  return calls_.front();
}

void Replays::run(const std::shared_ptr<const LaunchList>& list, device::Device& device,
                  device::Stream& stream, std::span<const device::Place> bases) {
  if (list->is_provisional || list->dumps || list->commands.size() < least_commands) {
    return list->run(device, stream, bases);
  }
  Call call{list, {}};
  for (const auto& [buffer, offset] : bases) {
    call.addresses.push_back(
        buffer != nullptr ? reinterpret_cast<std::uintptr_t>(buffer->address()) + offset : 0);
  }

  std::unique_lock lock(mutex_);
  Call& known = remember(call);
  const bool is_due = ++known.times == times_before_recording;
  std::shared_ptr<const device::Recording> recording = known.recording;
  lock.unlock();

  if (is_due) {
    recording =
        device.record([&](device::Stream& recorder) { list->run(device, recorder, bases); });
    lock.lock();
    remember(std::move(call)).recording = recording;
    lock.unlock();
  } else if (recording) {
    jit::counters().launches.add();
  }
  recording ? recording->replay(stream) : list->run(device, stream, bases);
}

}  // namespace braze::runtime
