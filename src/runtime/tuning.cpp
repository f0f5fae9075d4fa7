// Choosing among a task's variants by timing them, where the user has asked for that.
#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/log.h"
#include "jit/digest.h"
#include "jit/disk_cache.h"
#include "runtime/lister.h"

namespace braze::runtime {
namespace {

/// The rules offer a variant's near neighbours right after it.
constexpr std::size_t fast_candidates = 4;
constexpr int samples = 5;
/// So that the events around a small kernel are not what is timed.
constexpr int runs_in_sample = 4;
/// Timings differ by about 2%. The rules' choice stands unless another is clearly faster.
constexpr double clear_gain = 0.03;

std::string winner_key(device::Device& device, std::span<Variant* const> candidates,
                       const std::vector<int>& size_class) {
  jit::Digest digest;
  digest.add("fastest variant").add(device.description()).add(join(size_class));
  for (const Variant* variant : candidates) {
    for (const plan::Code::Launch& launch : variant->loaded().code.launches) {
      digest.add(launch.entry).add(launch.source.text);
    }
  }
  return digest.hex();
}

}  // namespace

double Executable::Lister::seconds_of(const Task& task) const {
  Lister trial(executable_, numbers_, alignments_);
  std::vector<Location> buffers;
  for (const plan::BufferId id : task.buffers) {
    buffers.push_back({.base = workspace_, .offset = trial.arena_.take(numbers_[id])});
  }
  const std::size_t status = trial.arena_.take(sizeof(LaunchList::Status));
  trial.list_launches(task, std::move(buffers));

  // Zeros are legal everywhere, as indices too.
  device::Device& device = executable_.context_.device();
  device::Stream& stream = device.default_stream();
  const auto memory = device.allocate(trial.arena_.size(), stream);
  stream.zero({memory.get()}, trial.arena_.size());
  std::vector<device::Place> bases(workspace_ + 1, {memory.get()});
  bases.push_back({memory.get(), status});

  std::vector<double> times;
  for (int sample = 0; sample < samples; ++sample) {
    const auto start = stream.record();
    for (int run = 0; run < runs_in_sample; ++run) {
      trial.list_.run(device, stream, bases);
    }
    const auto end = stream.record();
    end->wait();
    times.push_back(end->seconds_since(*start) / runs_in_sample);
  }
  std::ranges::sort(times);
  return times[samples / 2];
}

Variant* Executable::Lister::fastest(Task task, const std::vector<int>& size_class,
                                     Tune mode) const {
  if (mode == Tune::fast && task.candidates.size() > fast_candidates) {
    task.candidates.resize(fast_candidates);
  }
  build_all(task.candidates);
  std::erase_if(task.candidates,
                [](const Variant* each) { return each->state() != Variant::State::ready; });

  const std::string key = winner_key(executable_.context_.device(), task.candidates, size_class);
  if (const auto record = jit::DiskCache::current()->find(key)) {
    for (std::size_t i = 0; i < task.candidates.size(); ++i) {
      if (*record == jit::DiskCache::Record{std::to_string(i)}) {
        return task.candidates[i];
      }
    }
  }

  Variant* best = nullptr;
  double least = 0;
  const plan::Kernel& planned = plan_.kernels[task.kernel - executable_.kernels_.data()];
  for (std::size_t i = 0; i < planned.variants.size(); ++i) {
    task.chosen = task.kernel->variants[i].get();
    if (std::ranges::count(task.candidates, task.chosen) == 0) {
      continue;
    }

    const double seconds = seconds_of(task);
    log_line(format("tuning variant '{}': {:.1f} us", planned.variants[i].name, seconds * 1e6));
    if (best == nullptr || seconds < least * (1 - clear_gain)) {
      best = task.chosen;
      least = seconds;
    }
  }
  if (best != nullptr) {
    const auto place = std::ranges::find(task.candidates, best) - task.candidates.begin();
    jit::DiskCache::current()->store(key, {std::to_string(place)});
  }
  return best;
}

void Executable::Lister::put_fastest_first(Tune mode) {
  const std::lock_guard lock(executable_.tuning_);
  for (Task& task : tasks_) {
    // An epilogue's worth does not show when it runs alone.
    if (task.candidates.size() < 2 || task.is_epilogue) {
      continue;
    }

    SizeClass size_class{task.candidates, {}};
    for (const std::int64_t size : task.sizes) {
      size_class.second.push_back(std::bit_width(static_cast<std::uint64_t>(size)));
    }
    auto winner = executable_.winners_.find(size_class);
    if (winner == executable_.winners_.end()) {
      winner =
          executable_.winners_.emplace(size_class, fastest(task, size_class.second, mode)).first;
    }
    std::ranges::stable_partition(task.candidates,
                                  [&](const Variant* each) { return each == winner->second; });
  }
}

}  // namespace braze::runtime
