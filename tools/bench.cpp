// braze bench: the latency and throughput of a model, on inputs that are all ones.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <future>

#include "braze/options.h"
#include "braze/program.h"
#include "command.h"
#include "elements.h"
#include "inputs.h"
#include "json.h"

namespace braze::tools {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::int64_t most_threads = 1024;
/// Enough for every variant to be chosen, and for a call to be recorded.
constexpr int warming_runs = 10;

struct Settings {
  std::string model;
  std::vector<std::string> shapes;
  std::string device;
  std::string precision;
  std::int64_t threads = 1;
  double seconds = 2;
  bool replay = false;
  bool json = false;
};

/// In milliseconds, until its results are ready.
double time_one(const Program& program, const std::vector<Tensor>& inputs, const Stream& stream) {
  const Clock::time_point start = Clock::now();
  const std::vector<Tensor> outputs = program.call(inputs, {.stream = stream});
  outputs.empty() ? stream.synchronize() : outputs[0].wait();
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void run(const Settings& settings) {
  if (settings.threads < 1 || settings.threads > most_threads || !(settings.seconds > 0)) {
    refuse(fmt::format("--threads is from 1 to {}, and --seconds is positive", most_threads));
  }
  Options chosen = options();
  chosen.variants = chosen.variants == Variants::background ? Variants::wait : chosen.variants;
  chosen.replay = settings.replay ? true : chosen.replay;
  set_options(chosen);
  const Device device = open_device(settings.device);
  const Program program = load(
      settings.model, device,
      {.precision = settings.precision.empty() ? std::nullopt
                                               : std::optional(parse_dtype(settings.precision))});
  const std::vector<Shape> shapes = shapes_of(program.inputs(), settings.shapes);

  std::vector<std::pair<Stream, std::vector<Tensor>>> callers;
  while (std::ssize(callers) < settings.threads) {
    const Stream stream = device.create_stream();
    callers.emplace_back(stream, ones(program, shapes, stream));
    for (int i = 0; i < warming_runs; ++i) {
      time_one(program, callers.back().second, stream);
    }
  }

  const Clock::time_point start = Clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  std::vector<std::future<std::vector<double>>> results;
  results.reserve(callers.size());
  for (const auto& caller : callers) {
    results.push_back(std::async(std::launch::async, [&] {
      std::vector<double> own;
      while (own.empty() || elapsed() < settings.seconds) {
        own.push_back(time_one(program, caller.second, caller.first));
      }
      return own;
    }));
  }
  std::vector<double> times;
  for (auto& result : results) {
    std::ranges::copy(result.get(), std::back_inserter(times));
  }
  const double rate = static_cast<double>(times.size()) / elapsed();

  std::ranges::sort(times);
  const auto at = [&](std::size_t percent) {
    return times[(times.size() * percent + 99) / 100 - 1];
  };
  if (settings.json) {
    const nlohmann::ordered_json report = {
        {"device", device.name()},
        {"threads", settings.threads},
        {"kernels", program.kernel_count()},
        {"runs", times.size()},
        {"runs_per_second", rate},
        {"milliseconds", {{"p50", at(50)}, {"p90", at(90)}, {"p99", at(99)}, {"max", at(100)}}}};
    fmt::print("{}", json_text(report));
    return;
  }
  fmt::print("{} runs of {} kernels on {} from {} threads: {:.1f} a second\n", times.size(),
             program.kernel_count(), device.name(), settings.threads, rate);
  fmt::print("latency in ms: p50 {:.3f}, p90 {:.3f}, p99 {:.3f}, max {:.3f}\n", at(50), at(90),
             at(99), at(100));
}

}  // namespace

void add_bench(Command& braze) {
  Command command = braze.subcommand("bench", "Measure a model's latency and throughput");
  auto& settings = command.keep<Settings>();
  command.argument("model", settings.model, "An ONNX file, a .braze graph, or a bundle");
  command.option("--shape", settings.shapes,
                 "NAME=4x64, or 4x64 for all other open inputs; may be repeated");
  command.device_option(settings.device);
  command.option("--threads", settings.threads, "Callers, each with a stream of its own");
  command.option("--seconds", settings.seconds, "How long to measure");
  command.option("--precision", settings.precision, "f16 or bf16, for the matmuls of an f32 model");
  command.flag("--replay", settings.replay, "Record library calls in the CUDA graph too");
  command.json_flag(settings.json);
  command.footer("Example: braze bench model.onnx --shape 4x64 --threads 8");
  command.action([&settings] { run(settings); });
}

}  // namespace braze::tools
