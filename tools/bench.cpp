// braze bench: a model's latency and throughput, and what it compiles and holds meanwhile.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <future>

#include "braze/options.h"
#include "braze/program.h"
#include "braze/stats.h"
#include "command.h"
#include "elements.h"
#include "inputs.h"
#include "json.h"

namespace braze::tools {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::int64_t most_threads = 1024;
/// Enough for every variant to be chosen, and for a call to be recorded.
constexpr std::size_t warming_runs = 10;
/// Drawn from ranges of sizes. Each caller holds the inputs of all.
constexpr std::size_t varied_calls = 32;

struct Settings {
  std::string model;
  CallArguments call;
  std::string device;
  std::string precision;
  std::int64_t threads = 1;
  double seconds = 2;
  bool replay = false;
  bool json = false;
};

struct Report {
  /// From opening the device to the first result.
  double first_seconds = 0;
  Stats at_first;
  Stats at_last;
  std::size_t calls = 0;
  /// In ascending order.
  std::vector<double> milliseconds;
  double runs_per_second = 0;

  double percentile(std::size_t percent) const {
    return milliseconds[(milliseconds.size() * percent + 99) / 100 - 1];
  }
};

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// getrusage would count what the parent had before the exec.
std::int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  std::int64_t kibibytes = 0;
  status >> kibibytes;
  return 1024 * kibibytes;
}

/// Makes its calls in turn on a stream of its own, and waits for each.
class Caller {
 public:
  explicit Caller(const Program& program)
      : program_(program), stream_(program.device().create_stream()) {}

  /// It is run once, by names, so that a fault in the inputs is named.
  void add_call(const Calls& calls) {
    const Tensors named = calls.inputs(calls_.size(), stream_);
    for (const auto& [name, output] : program_.run(named)) {
      output.wait();
    }

    std::vector<Tensor>& inputs = calls_.emplace_back();
    for (const Port& port : program_.inputs()) {
      inputs.push_back(named.at(port.name));
    }
    if (inputs.size() < named.size()) {
      refuse("a benchmark cannot override an initializer");
    }
  }

  std::size_t call_count() const { return calls_.size(); }

  /// In milliseconds.
  double time_next() {
    const std::vector<Tensor>& inputs = calls_[next_++ % calls_.size()];
    const Clock::time_point start = Clock::now();
    const std::vector<Tensor> outputs = program_.call(inputs, {.stream = stream_});
    if (outputs.empty()) {
      stream_.synchronize();
    } else {
      outputs[0].wait();
    }
    return 1e3 * seconds_since(start);
  }

 private:
  Program program_;
  Stream stream_;
  std::vector<std::vector<Tensor>> calls_;
  std::size_t next_ = 0;
};

/// Each has at least one turn at each of its calls.
void time_together(std::vector<Caller>& callers, double seconds, Report& report) {
  const Clock::time_point start = Clock::now();
  std::vector<std::future<std::vector<double>>> results;
  results.reserve(callers.size());
  for (Caller& caller : callers) {
    results.push_back(std::async(std::launch::async, [&] {
      std::vector<double> times;
      while (times.size() < caller.call_count() || seconds_since(start) < seconds) {
        times.push_back(caller.time_next());
      }
      return times;
    }));
  }
  for (auto& result : results) {
    std::ranges::copy(result.get(), std::back_inserter(report.milliseconds));
  }
  report.runs_per_second = static_cast<double>(report.milliseconds.size()) / seconds_since(start);
  std::ranges::sort(report.milliseconds);
}

Report measure(const Program& program, const Settings& settings, Clock::time_point start) {
  const Calls calls(program, settings.call);
  Report report{.calls = calls.vary() ? varied_calls : 1};
  std::vector<Caller> callers;
  while (std::ssize(callers) < settings.threads) {
    Caller& caller = callers.emplace_back(program);
    caller.add_call(calls);
    if (callers.size() == 1) {
      report.first_seconds = seconds_since(start);
      report.at_first = stats();
    }
    while (caller.call_count() < report.calls) {
      caller.add_call(calls);
    }
    for (std::size_t run = 0; run < std::max(warming_runs, 2 * report.calls); ++run) {
      caller.time_next();
    }
  }

  time_together(callers, settings.seconds, report);
  report.at_last = stats();
  return report;
}

void print_json(const Program& program, const Settings& settings, const Report& report) {
  const nlohmann::ordered_json times = {{"p50", report.percentile(50)},
                                        {"p90", report.percentile(90)},
                                        {"p99", report.percentile(99)},
                                        {"max", report.percentile(100)}};
  const nlohmann::ordered_json json = {
      {"device", program.device().name()},
      {"threads", settings.threads},
      {"kernels", program.kernel_count()},
      {"shapes", report.calls},
      {"runs", report.milliseconds.size()},
      {"runs_per_second", report.runs_per_second},
      {"milliseconds", times},
      {"first_result_seconds", report.first_seconds},
      {"compiles", report.at_last.compiles},
      {"later_compiles", report.at_last.compiles - report.at_first.compiles},
      {"cache_hits", report.at_last.cache_hits},
      {"tensor_bytes", report.at_last.peak_bytes},
      {"resident_bytes", peak_resident_bytes()}};
  fmt::print("{}", json_text(json));
}

void print_text(const Program& program, const Settings& settings, const Report& report) {
  const Stats& first = report.at_first;
  const Stats& last = report.at_last;
  fmt::print("{} runs of {} kernels{} on {} from {} thread{}: {:.1f} a second\n",
             report.milliseconds.size(), program.kernel_count(),
             report.calls > 1 ? fmt::format(" at {} draws of sizes", report.calls) : "",
             program.device().name(), settings.threads, settings.threads > 1 ? "s" : "",
             report.runs_per_second);
  fmt::print("latency in ms: p50 {:.3f}, p90 {:.3f}, p99 {:.3f}, max {:.3f}\n",
             report.percentile(50), report.percentile(90), report.percentile(99),
             report.percentile(100));
  fmt::print("first result in {:.2f} s, with {} kernels compiled and {} from the cache\n",
             report.first_seconds, first.compiles, first.cache_hits);
  fmt::print("after it, {} more compiled and {} from the cache\n", last.compiles - first.compiles,
             last.cache_hits - first.cache_hits);
  fmt::print(
      "peak memory in MB: {:.1f} for weights and other tensors; {:.1f} resident on the host\n",
      static_cast<double>(last.peak_bytes) / 1e6, static_cast<double>(peak_resident_bytes()) / 1e6);
}

void run(const Settings& settings) {
  if (settings.threads < 1 || settings.threads > most_threads || !(settings.seconds > 0)) {
    refuse(fmt::format("--threads is from 1 to {}, and --seconds is positive", most_threads));
  }
  Options chosen = options();
  chosen.variants = chosen.variants == Variants::background ? Variants::wait : chosen.variants;
  chosen.replay = settings.replay ? true : chosen.replay;
  set_options(chosen);

  const Clock::time_point start = Clock::now();
  const Program program = load(
      settings.model, open_device(settings.device),
      {.precision = settings.precision.empty() ? std::nullopt
                                               : std::optional(parse_dtype(settings.precision))});
  const Report report = measure(program, settings, start);
  if (settings.json) {
    print_json(program, settings, report);
  } else {
    print_text(program, settings, report);
  }
}

}  // namespace

void add_bench(Command& braze) {
  Command command = braze.subcommand("bench", "Measure a model's latency and throughput");
  auto& settings = command.keep<Settings>();
  command.argument("model", settings.model, "An ONNX file, a .braze graph, or a bundle");
  add_call_options(command, settings.call);
  command.device_option(settings.device);
  command.option("--threads", settings.threads, "Callers, each with a stream of its own");
  command.option("--seconds", settings.seconds, "How long to measure");
  command.option("--precision", settings.precision, "f16 or bf16, for the matmuls of an f32 model");
  command.flag("--replay", settings.replay, "Record library calls in the CUDA graph too");
  command.json_flag(settings.json);
  command.footer(
      "A size may be a range.\nExample: braze bench model.onnx --shape 1..8x16..512 --threads 8");
  command.action([&settings] { run(settings); });
}

}  // namespace braze::tools
