// Compiles, times and checks the candidates that jit::search asks for, and caches the winner.
#include "braze/tune.h"

#include <algorithm>
#include <bit>
#include <future>
#include <sstream>

#include "api/jit/access.h"
#include "api/jit/kernel_state.h"
#include "api/jit/scratch.h"
#include "base/error.h"
#include "base/log.h"
#include "jit/digest.h"
#include "jit/disk_cache.h"
#include "jit/futures.h"
#include "jit/source_key.h"
#include "jit/tuner.h"

namespace braze {
namespace {

/// The launches whose median is a candidate's time.
constexpr int fast_samples = 5;
constexpr int exhaustive_samples = 11;
/// A candidate whose every run so far took this many times the best's is not worth more runs.
constexpr double hopeless = 1.5;

Dim3 dim3(const jit::Triple& extents) {
  return {extents[0], extents[1], extents[2]};
}

/// What is being tuned.
struct Problem {
  const Kernel::State& kernel;
  const std::function<Launch(const Parameters&)>& launch;
  std::span<const Argument> arguments;
  const TuneOptions& options;

  device::Device& device() const { return Access::context(kernel.device).device(); }

  std::vector<std::size_t> counts() const {
    std::vector<std::size_t> counts;
    for (const auto& [name, values] : options.parameters) {
      counts.push_back(values.size());
    }
    return counts;
  }

  jit::Choices first() const { return jit::Choices(options.parameters.size()); }

  Parameters parameters(const jit::Choices& choices) const {
    Parameters chosen;
    for (const auto& [name, values] : options.parameters) {
      chosen.emplace(name, values.at(choices.at(chosen.size())));
    }
    return chosen;
  }

  device::Source source(const jit::Choices& choices) const {
    device::Source source = *kernel.source;
    for (const auto& [name, value] : parameters(choices)) {
      const std::string start = define_option(name, "");
      std::erase_if(source.options, [&](const std::string& old) { return old.starts_with(start); });
      source.options.push_back(start + std::to_string(value));
    }
    return source;
  }

  Tuned result(const jit::Choices& choices) const {
    return {compile_source(kernel.device, source(choices), kernel.name),
            launch(parameters(choices)), parameters(choices)};
  }

  Tuned result(const jit::Timed& winner) const {
    Tuned tuned = result(winner.candidate.choices);
    tuned.launch = tuned.launch.block(dim3(winner.candidate.block));
    tuned.seconds = winner.seconds;
    return tuned;
  }
};

class DeviceTrials final : public jit::Trials {
 public:
  DeviceTrials(const Problem& problem, const Tuned& reference, Tune mode)
      : problem_(problem),
        stream_(launch_stream(problem.kernel.device, reference.launch, problem.arguments)),
        scratch_(stream_, problem.arguments),
        samples_(mode == Tune::fast ? fast_samples : exhaustive_samples) {
    run(reference.kernel, reference.launch);
    scratch_.remember();
  }

  int count() const { return count_; }

  void prepare(std::span<const jit::Choices> variants) override {
    std::map<jit::Choices, std::future<Kernel>> compiling;
    for (const jit::Choices& variant : variants) {
      if (!kernels_.contains(variant) && !compiling.contains(variant)) {
        compiling.emplace(variant, start_compiling(variant));
      }
    }
    // A compiler that is still running would disturb the timing.
    for (auto& [variant, kernel] : compiling) {
      kernels_.emplace(variant, jit::settle(std::move(kernel)));
    }
  }

  std::vector<jit::Triple> blocks(const jit::Choices& variant) override {
    const auto [known, is_new] = blocks_.try_emplace(variant);
    if (!is_new) {
      return known->second;
    }

    Trial trial{.parameters = problem_.parameters(variant)};
    try {
      known->second = jit::candidate_blocks(problem_.device().target(),
                                            Access::state(kernels_.at(variant).get()).facts,
                                            Access::work(problem_.launch(trial.parameters)));
    } catch (const Error& error) {
      trial.problem = error.what();
      report(trial);
    }
    return known->second;
  }

  std::optional<double> time(const jit::Candidate& candidate, double to_beat) override {
    ++count_;
    Trial trial{problem_.parameters(candidate.choices), dim3(candidate.block)};
    try {
      trial.seconds = median_time(kernels_.at(candidate.choices).get(),
                                  problem_.launch(trial.parameters).block(trial.block), to_beat);
    } catch (const Error& error) {
      trial.problem = error.what();
      if (!device_survived()) {
        throw;
      }
    }
    report(trial);
    return trial.problem.empty() ? std::optional(trial.seconds) : std::nullopt;
  }

  bool agrees(const jit::Candidate& candidate) override {
    Trial trial{problem_.parameters(candidate.choices), dim3(candidate.block)};
    run(kernels_.at(candidate.choices).get(), problem_.launch(trial.parameters).block(trial.block));
    trial.problem = scratch_.disagreement(problem_.options.tolerance);
    if (!trial.problem.empty()) {
      report(trial);
    }
    return trial.problem.empty();
  }

  /// For the winner at other sizes, which may need them to be a multiple of something.
  bool still_agrees(const jit::Candidate& candidate) {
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
  std::future<Kernel> start_compiling(const jit::Choices& variant) const {
    return jit::start_urgently(
        [device = problem_.kernel.device, source = problem_.source(variant),
         entry = problem_.kernel.name] { return compile_source(device, source, entry); });
  }

  /// Every run starts from the user's data, since a kernel may not survive its own output.
  double run(const Kernel& kernel, const Launch& launch) const {
    scratch_.restore();
    const Event start = stream_.record();
    kernel.launch_with(launch.on(stream_), scratch_.arguments());
    return stream_.record().seconds_since(start);
  }

  double median_time(const Kernel& kernel, const Launch& launch, double to_beat) const {
    // The first run of a kernel pays for loading its code.
    run(kernel, launch);
    std::vector<double> times;
    do {
      times.push_back(run(kernel, launch));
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
        "tuning {}{} in blocks of {}x{}x{}: {}", problem_.kernel.name,
        join(trial.parameters, "", setting), trial.block.x, trial.block.y, trial.block.z,
        trial.problem.empty() ? braze::format("{:.1f} us", trial.seconds * 1e6) : trial.problem));
    if (problem_.options.progress) {
      problem_.options.progress(trial);
    }
  }

  const Problem& problem_;
  Stream stream_;
  Scratch scratch_;
  int samples_;
  std::map<jit::Choices, std::shared_future<Kernel>> kernels_;
  std::map<jit::Choices, std::vector<jit::Triple>> blocks_;
  int count_ = 0;
};

std::string size_class(std::uint64_t size) {
  return std::to_string(std::bit_width(size));
}

/// None if the source cannot be cached.
std::optional<std::string> winner_key(const Problem& problem, const Launch& first_launch) {
  const std::optional<std::string> source = jit::source_key(problem.source(problem.first()));
  if (!source) {
    return std::nullopt;
  }

  device::Device& device = problem.device();
  jit::Digest digest;
  digest.add("winner").add(*source).add(problem.kernel.name);
  digest.add(device.description()).add(device.compiler().identity());
  digest.add(braze::format("{}", problem.options.tolerance.value_or(-1)));
  for (const auto& [name, values] : problem.options.parameters) {
    digest.add(name).add(join(values));
  }

  const jit::Work work = Access::work(first_launch);
  digest.add(braze::format("{} {} {} {} {} {}", static_cast<int>(work.coverage),
                           join(work.extents, " ", size_class),
                           join(work.block.value_or(jit::Triple{})), join(work.per_thread),
                           join(work.cluster), size_class(work.shared_bytes)));
  for (const Argument& argument : problem.arguments) {
    if (const Tensor* tensor = argument.tensor()) {
      digest.add(to_string(tensor->dtype())).add(join(tensor->shape(), " ", size_class));
    }
  }
  return digest.hex();
}

/// What a class of sizes leaves out.
std::string exact_sizes(const Problem& problem, const Launch& first_launch) {
  std::string sizes = join(Access::work(first_launch).extents);
  for (const Argument& argument : problem.arguments) {
    if (const Tensor* tensor = argument.tensor()) {
      sizes += to_string(tensor->shape());
    }
  }
  return sizes;
}

struct Winner : jit::Timed {
  /// At which it was seen to be right.
  std::string sizes;
};

void store_winner(const std::string& key, Tune mode, const Winner& winner) {
  jit::DiskCache::current()->store(
      key, {braze::format("{} {} {} {}", static_cast<int>(mode), winner.seconds,
                          join(winner.candidate.block, " "), join(winner.candidate.choices, " ")),
            winner.sizes});
}

/// The winner of a search that was at least as thorough as `mode`.
std::optional<Winner> find_winner(const std::string& key, Tune mode, jit::Choices choices) {
  const auto record = jit::DiskCache::current()->find(key);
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
  if (!problem.kernel.source) {
    fail_argument("cannot tune {}: it was loaded as a binary, with no source", problem.kernel.name);
  }
  check_arguments(problem.kernel, problem.arguments);
  for (const auto& [name, values] : problem.options.parameters) {
    if (values.empty()) {
      fail_argument("cannot tune {}: the parameter {} has no values", problem.kernel.name, name);
    }
  }
}

}  // namespace

Tuned tune(const Kernel& kernel, const std::function<Launch(const Parameters&)>& launch,
           const std::vector<Argument>& arguments, const TuneOptions& options) {
  const Problem problem = {Access::state(kernel), launch, arguments, options};
  check(problem);
  const Tune mode = options.mode.value_or(braze::options().tune);
  const Launch first_launch = launch(problem.parameters(problem.first()));

  const std::optional<std::string> key = winner_key(problem, first_launch);
  const std::string sizes = exact_sizes(problem, first_launch);
  const auto cached = key ? find_winner(*key, mode, problem.first()) : std::nullopt;
  if (cached && cached->sizes == sizes) {
    return problem.result(*cached);
  }
  Tuned reference = problem.result(problem.first());
  if ((mode == Tune::off && !cached) ||
      std::ranges::count(Access::work(first_launch).extents, 0) > 0) {
    return reference;
  }

  DeviceTrials trials(problem, reference, mode);
  if (cached && trials.still_agrees(cached->candidate)) {
    return problem.result(*cached);
  }
  if (mode == Tune::off) {
    return reference;
  }
  const std::optional<jit::Timed> winner = jit::search(mode, problem.counts(), trials);
  if (!winner) {
    fail_argument("cannot tune {}: its results differ from one run to the next", kernel.name());
  }
  if (key) {
    store_winner(*key, mode, {*winner, sizes});
  }
  Tuned tuned = problem.result(*winner);
  tuned.trials = trials.count();
  return tuned;
}

}  // namespace braze
