#include "jit/kernel_tuning.h"

#include <algorithm>
#include <bit>
#include <future>
#include <sstream>

#include "base/error.h"
#include "base/log.h"
#include "jit/digest.h"
#include "jit/disk_cache.h"
#include "jit/futures.h"
#include "jit/scratch.h"
#include "jit/source.h"
#include "jit/source_key.h"
#include "jit/tuner.h"

namespace braze::jit {
namespace {

/// The launches whose median is a candidate's time.
constexpr int fast_samples = 5;
constexpr int exhaustive_samples = 11;
/// A candidate whose every run so far took this many times the best's is not worth more runs.
constexpr double hopeless = 1.5;

using SharedKernel = std::shared_ptr<const Kernel>;

struct Problem : TuningProblem {
  device::Device& device() const { return kernel.context().device(); }

  std::vector<std::size_t> counts() const {
    std::vector<std::size_t> counts;
    for (const auto& [name, given] : values) {
      counts.push_back(given.size());
    }
    return counts;
  }

  Choices first() const { return Choices(values.size()); }

  Parameters parameters(const Choices& choices) const {
    Parameters chosen;
    for (const auto& [name, given] : values) {
      chosen.emplace(name, given.at(choices.at(chosen.size())));
    }
    return chosen;
  }

  device::Source source(const Choices& choices) const {
    return source_with(kernel, parameters(choices));
  }

  Tuned result(const Timed& winner) const {
    return {parameters(winner.candidate.choices), winner.candidate.block, winner.seconds};
  }
};

class DeviceTrials final : public Trials {
 public:
  explicit DeviceTrials(const Problem& problem)
      : problem_(problem),
        stream_(problem.ready_stream(problem.parameters(problem.first()))),
        scratch_(problem.device(), stream_, problem.arguments),
        samples_(problem.mode == Tune::fast ? fast_samples : exhaustive_samples) {
    const Kernel reference(problem.kernel.context(), problem.source(problem.first()),
                           problem.kernel.name());
    run(reference, problem.work(problem.parameters(problem.first())));
    scratch_.remember();
  }

  int count() const { return count_; }

  void prepare(std::span<const Choices> variants) override {
    std::map<Choices, std::future<SharedKernel>> compiling;
    for (const Choices& variant : variants) {
      if (!kernels_.contains(variant) && !compiling.contains(variant)) {
        compiling.emplace(variant, start_compiling(variant));
      }
    }
    // A compiler that is still running would disturb the timing.
    for (auto& [variant, kernel] : compiling) {
      kernels_.emplace(variant, settle(std::move(kernel)));
    }
  }

  std::vector<Triple> blocks(const Choices& variant) override {
    const auto [known, is_new] = blocks_.try_emplace(variant);
    if (!is_new) {
      return known->second;
    }

    Trial trial{.parameters = problem_.parameters(variant)};
    try {
      known->second =
          candidate_blocks(problem_.device().target(), kernels_.at(variant).get()->facts(),
                           problem_.work(trial.parameters));
    } catch (const Error& error) {
      trial.problem = error.what();
      report(trial);
    }
    return known->second;
  }

  std::optional<double> time(const Candidate& candidate, double to_beat) override {
    ++count_;
    Trial trial{problem_.parameters(candidate.choices), candidate.block};
    try {
      trial.seconds = median_time(*kernels_.at(candidate.choices).get(), work_of(trial), to_beat);
    } catch (const Error& error) {
      trial.problem = error.what();
      if (!device_survived()) {
        throw;
      }
    }
    report(trial);
    return trial.problem.empty() ? std::optional(trial.seconds) : std::nullopt;
  }

  bool agrees(const Candidate& candidate) override {
    Trial trial{problem_.parameters(candidate.choices), candidate.block};
    run(*kernels_.at(candidate.choices).get(), work_of(trial));
    trial.problem = scratch_.disagreement(problem_.tolerance);
    if (!trial.problem.empty()) {
      report(trial);
    }
    return trial.problem.empty();
  }

  /// Checks a cached winner again at other sizes, since it may need sizes to be a multiple of
  /// something.
  bool still_agrees(const Candidate& candidate) {
    prepare({&candidate.choices, 1});
    try {
      return agrees(candidate);
    } catch (const Error&) {
      if (!device_survived()) {
        throw;
      }
      return false;
    }
  }

 private:
  std::future<SharedKernel> start_compiling(const Choices& variant) const {
    return start_urgently([&context = problem_.kernel.context(), source = problem_.source(variant),
                           entry = problem_.kernel.name()] {
      return std::make_shared<const Kernel>(context, source, entry);
    });
  }

  Work work_of(const Trial& trial) const {
    Work work = problem_.work(trial.parameters);
    work.block = trial.block;
    return work;
  }

  /// Every run starts from the user's data, since a kernel may not survive its own output.
  double run(const Kernel& kernel, const Work& work) const {
    kernel.check(scratch_.arguments());
    scratch_.restore();
    const auto start = stream_.record();
    kernel.launch(stream_, work, scratch_.arguments());
    const auto end = stream_.record();
    start->wait();
    end->wait();
    return end->seconds_since(*start);
  }

  double median_time(const Kernel& kernel, const Work& work, double to_beat) const {
    // The first run of a kernel pays for loading its code.
    run(kernel, work);
    std::vector<double> times;
    do {
      times.push_back(run(kernel, work));
    } while (std::ssize(times) < samples_ && std::ranges::min(times) <= hopeless * to_beat);
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  /// After a kernel's fault, a GPU fails every later call.
  bool device_survived() const {
    try {
      stream_.synchronize();
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  void report(const Trial& trial) {
    const auto setting = [](const auto& entry) {
      return braze::format(" {}={}", entry.first, entry.second);
    };
    log_line(braze::format(
        "tuning {}{} in blocks of {}: {}", problem_.kernel.name(),
        join(trial.parameters, "", setting), join(trial.block, "x"),
        trial.problem.empty() ? braze::format("{:.1f} us", trial.seconds * 1e6) : trial.problem));
    if (problem_.progress) {
      problem_.progress(trial);
    }
  }

  const Problem& problem_;
  device::Stream& stream_;
  Scratch scratch_;
  int samples_;
  std::map<Choices, std::shared_future<SharedKernel>> kernels_;
  std::map<Choices, std::vector<Triple>> blocks_;
  int count_ = 0;
};

std::string size_class(std::uint64_t size) {
  return std::to_string(std::bit_width(size));
}

/// None if the source cannot be cached.
std::optional<std::string> winner_key(const Problem& problem, const Work& work) {
  const std::optional<std::string> source = source_key(problem.source(problem.first()));
  if (!source) {
    return std::nullopt;
  }

  device::Device& device = problem.device();
  Digest digest;
  digest.add("winner").add(*source).add(problem.kernel.name());
  digest.add(device.description()).add(device.compiler().identity());
  digest.add(braze::format("{}", problem.tolerance.value_or(-1)));
  for (const auto& [name, values] : problem.values) {
    digest.add(name).add(join(values));
  }

  digest.add(braze::format("{} {} {} {} {} {}", static_cast<int>(work.coverage),
                           join(work.extents, " ", size_class), join(work.block.value_or(Triple{})),
                           join(work.per_thread), join(work.cluster),
                           size_class(work.shared_bytes)));
  for (const Argument& argument : problem.arguments) {
    if (const device::TensorView* tensor = argument.tensor) {
      digest.add(braze::to_string(tensor->dtype)).add(join(tensor->shape, " ", size_class));
    }
    if (argument.map != nullptr) {
      digest.add(
          braze::format("box {} swizzle {}", join(argument.map->box), argument.map->swizzle));
    }
  }
  return digest.hex();
}

/// What a class of sizes leaves out.
std::string exact_sizes(const Problem& problem, const Work& work) {
  std::string sizes = join(work.extents);
  for (const Argument& argument : problem.arguments) {
    if (const device::TensorView* tensor = argument.tensor) {
      sizes += braze::to_string(tensor->shape);
    }
  }
  return sizes;
}

struct Winner : Timed {
  /// At which it was seen to be right.
  std::string sizes;
};

void store_winner(const std::string& key, Tune mode, const Winner& winner) {
  DiskCache::current()->store(
      key, {braze::format("{} {} {} {}", static_cast<int>(mode), winner.seconds,
                          join(winner.candidate.block, " "), join(winner.candidate.choices, " ")),
            winner.sizes});
}

/// The winner of a search that was at least as thorough as `mode`.
std::optional<Winner> find_winner(const std::string& key, Tune mode, Choices choices) {
  const auto record = DiskCache::current()->find(key);
  if (!record || record->size() != 2) {
    return std::nullopt;
  }

  Winner winner{{.candidate = {.choices = std::move(choices)}}, record->back()};
  auto& [x, y, z] = winner.candidate.block;
  int searched = 0;
  std::istringstream text(record->at(0));
  text.imbue(std::locale::classic());
  text >> searched >> winner.seconds >> x >> y >> z;
  for (std::size_t& choice : winner.candidate.choices) {
    text >> choice;
  }
  return text && searched >= static_cast<int>(mode) ? std::optional(winner) : std::nullopt;
}

void check(const Problem& problem) {
  if (!problem.kernel.source()) {
    fail_argument("cannot tune {}: it was loaded as a binary, with no source",
                  problem.kernel.name());
  }
  for (const auto& [name, values] : problem.values) {
    if (values.empty()) {
      fail_argument("cannot tune {}: the parameter {} has no values", problem.kernel.name(), name);
    }
  }
}

}  // namespace

device::Source source_with(const Kernel& kernel, const Parameters& parameters) {
  device::Source source = kernel.source().value();
  for (const auto& [name, value] : parameters) {
    const std::string start = define_option(name, "");
    std::erase_if(source.options, [&](const std::string& old) { return old.starts_with(start); });
    source.options.push_back(start + std::to_string(value));
  }
  return source;
}

Tuned tune(const TuningProblem& tuning) {
  const Problem problem = {tuning};
  check(problem);
  const Tune mode = problem.mode;
  Tuned untimed = {problem.parameters(problem.first())};
  const Work first_work = problem.work(untimed.parameters);

  const std::optional<std::string> key = winner_key(problem, first_work);
  const std::string sizes = exact_sizes(problem, first_work);
  const auto cached = key ? find_winner(*key, mode, problem.first()) : std::nullopt;
  if (cached && cached->sizes == sizes) {
    return problem.result(*cached);
  }
  if ((mode == Tune::off && !cached) || std::ranges::count(first_work.extents, 0) > 0) {
    return untimed;
  }

  DeviceTrials trials(problem);
  if (cached && trials.still_agrees(cached->candidate)) {
    return problem.result(*cached);
  }
  if (mode == Tune::off) {
    return untimed;
  }
  const std::optional<Timed> winner = search(mode, problem.counts(), trials);
  if (!winner) {
    fail_argument("cannot tune {}: its results differ from one run to the next",
                  problem.kernel.name());
  }
  if (key) {
    store_winner(*key, mode, {*winner, sizes});
  }
  Tuned tuned = problem.result(*winner);
  tuned.trials = trials.count();
  return tuned;
}

}  // namespace braze::jit
