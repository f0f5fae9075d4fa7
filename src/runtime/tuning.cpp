// Choosing among a kernel's variants by timing them, where the user has asked for that.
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

/// A sample of so many times a rival's is no accident.
constexpr double hopeless_ratio = 4;

/// The first few, and the best with no library if those all call one.
void keep_likeliest(std::vector<Variant*>& candidates) {
  const auto generated = std::ranges::find(candidates, nullptr, &Variant::library);
  if (generated != candidates.end() && generated - candidates.begin() >= fast_candidates) {
    candidates[fast_candidates - 1] = *generated;
  }
  candidates.resize(std::min(candidates.size(), fast_candidates));
}

std::string winner_key(device::Device& device, std::span<Variant* const> candidates,
                       const std::vector<int>& size_class) {
  jit::Digest digest;
  digest.add("fastest variant").add(device.description()).add(join(size_class));
  for (const Variant* variant : candidates) {
    digest.add(variant->library() != nullptr ? variant->library()->name() : "");
    for (const plan::Code::Launch* launch : variant->loaded().code.launches()) {
      digest.add(launch->entry).add(launch->source.text);
    }
  }
  return digest.hex();
}

}  // namespace

std::optional<double> Executable::Lister::seconds_of(Choice choice,
                                                     std::optional<double> rival) const {
  Lister trial(executable_, numbers_, alignments_, listing_);
  if (!trial.prepare_commands(choice)) {
    return std::nullopt;
  }

  const std::vector<bool>& takes = choice.chosen->loaded().takes;
  std::vector<Location> buffers;
  for (const plan::BufferId id : choice.step->buffers) {
    if (buffers.size() >= takes.size() || !takes[buffers.size()]) {
      buffers.emplace_back();
    } else {
      buffers.push_back({.base = workspace_, .offset = trial.arena_.take(numbers_[id])});
    }
  }
  const std::size_t status = trial.arena_.take(sizeof(LaunchList::Status));
  trial.add_commands(choice, false, buffers);

  // Zeros are legal everywhere, as indices too.
  device::Device& device = executable_.context_.device();
  device::Stream& stream = device.default_stream();
  const auto memory = device.allocate(trial.arena_.size(), stream);
  stream.zero({memory.get()}, trial.arena_.size());
  std::vector<device::BufferRef> bases(workspace_ + 1, {memory.get()});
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
    // The first sample includes a library's planning.
    if (sample > 0 && rival && std::ranges::min(times) > hopeless_ratio * *rival) {
      break;
    }
  }
  std::ranges::sort(times);
  return times[(times.size() - 1) / 2];
}

Variant* Executable::Lister::fastest(Choice choice, const std::vector<int>& size_class,
                                     Tune mode) const {
  std::erase_if(choice.candidates,
                [](const Variant* each) { return each->state() == Variant::State::unfit; });
  if (mode == Tune::fast) {
    keep_likeliest(choice.candidates);
  }
  build_all(choice.candidates);
  std::erase_if(choice.candidates,
                [](const Variant* each) { return each->state() != Variant::State::ready; });

  const std::string key = winner_key(executable_.context_.device(), choice.candidates, size_class);
  if (const auto record = jit::DiskCache::current()->find(key)) {
    for (std::size_t i = 0; i < choice.candidates.size(); ++i) {
      if (*record == jit::DiskCache::Record{std::to_string(i)}) {
        return choice.candidates[i];
      }
    }
  }

  Variant* best = nullptr;
  std::optional<double> least;
  const plan::Kernel& planned = plan_.kernels[choice.step->kernel];
  for (std::size_t i = 0; i < planned.variants.size(); ++i) {
    choice.chosen = choice.kernel->variants[i].get();
    if (std::ranges::count(choice.candidates, choice.chosen) == 0) {
      continue;
    }

    const std::optional<double> seconds = seconds_of(choice, least);
    if (!seconds) {
      continue;
    }
    log_line(format("tuning variant '{}': {:.1f} us", planned.variants[i].name, *seconds * 1e6));
    if (!least || *seconds < *least * (1 - clear_gain)) {
      best = choice.chosen;
      least = seconds;
    }
  }
  if (best != nullptr) {
    const auto place = std::ranges::find(choice.candidates, best) - choice.candidates.begin();
    jit::DiskCache::current()->store(key, {std::to_string(place)});
  }
  return best;
}

void Executable::Lister::put_fastest_first(Tune mode) {
  const std::lock_guard lock(executable_.tuning_);
  for (Choice& choice : choices_) {
    if (choice.candidates.size() < 2) {
      continue;
    }

    SizeClass size_class{choice.candidates, {}};
    for (const std::int64_t size : choice.sizes) {
      size_class.second.push_back(std::bit_width(static_cast<std::uint64_t>(size)));
    }
    auto winner = executable_.winners_.find(size_class);
    if (winner == executable_.winners_.end()) {
      winner =
          executable_.winners_.emplace(size_class, fastest(choice, size_class.second, mode)).first;
    }
    std::ranges::stable_partition(choice.candidates,
                                  [&](const Variant* each) { return each == winner->second; });
  }
}

}  // namespace braze::runtime
