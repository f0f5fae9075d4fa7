// braze compile: a bundle of a model, for a target that need not be here or for a device that is.
#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "braze/program.h"
#include "command.h"
#include "elements.h"
#include "inputs.h"
#include "json.h"

namespace braze::tools {
namespace {

struct Settings {
  std::string model;
  std::string output;
  std::string target;
  std::string device;
  std::vector<std::string> dims;
  std::string precision;
  bool json = false;
};

/// A line on standard error, if that is a terminal, which is gone before anything else is printed.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (is_shown_) {
      std::fputs("\r\033[K", stderr);
    }
  }

  void show(std::size_t done, std::size_t total) {
    constexpr std::size_t width = 40;
    if (total > 0 && isatty(STDERR_FILENO) != 0) {
      is_shown_ = true;
      fmt::print(stderr, "\r[{:{}}] {}/{} variants", std::string(width * done / total, '#'), width,
                 done, total);
    }
  }

 private:
  bool is_shown_ = false;
};

/// The bundle's summary, and the target that it is for.
std::pair<BundleSummary, std::string> write_bundle(const Settings& settings) {
  if (!settings.target.empty() && !settings.device.empty()) {
    refuse("give --target or --device, not both");
  }
  if (std::error_code ignored;
      !settings.model.ends_with(".brz") &&
      std::filesystem::equivalent(settings.model, settings.output, ignored)) {
    refuse("cannot write '" + settings.output + "': it is the model itself");
  }
  LoadOptions options{.dims = read_dims(settings.dims)};
  if (!settings.precision.empty()) {
    options.precision = parse_dtype(settings.precision);
  }
  ProgressBar bar;
  const Progress progress = [&](std::size_t done, std::size_t total) { bar.show(done, total); };

  if (!settings.target.empty()) {
    return {compile_bundle(settings.model, settings.target, settings.output, options, progress),
            settings.target};
  }
  const Device device = open_device(settings.device);
  return {load(settings.model, device, options).save(settings.output, progress),
          device.architecture()};
}

void run(const Settings& settings) {
  const auto [summary, target] = write_bundle(settings);
  if (settings.json) {
    const nlohmann::ordered_json report = {
        {"file", settings.output},      {"target", target},       {"plans", summary.plans},
        {"binaries", summary.binaries}, {"bytes", summary.bytes}, {"unplanned", summary.unplanned}};
    fmt::print("{}", json_text(report));
    return;
  }

  fmt::print("{}: {} plans and {} compiled kernels for {}, {} bytes\n", settings.output,
             summary.plans, summary.binaries, target, summary.bytes);
  if (summary.unplanned != 0) {
    fmt::print(
        "It will need a compiler to run: {} of its parts cannot be planned without a call's "
        "values.\n",
        summary.unplanned);
  }
}

}  // namespace

void add_compile(Command& braze) {
  Command command = braze.subcommand("compile", "Make a bundle, which runs without compiling");
  auto& settings = command.keep<Settings>();
  command.argument("model", settings.model, "An ONNX file, a .braze graph, or another bundle");
  command.argument("-o,--output", settings.output, "The bundle to write, such as model.brz");
  command.option("--target", settings.target, "sm_90, gfx90a, x86-64-v3, aarch64 or the like");
  command.option("-d,--device", settings.device, "Or a device that is here; by default, the best");
  command.option("--dim", settings.dims, "NAME=SIZE or NAME=MIN..MAX[:MULTIPLE]; may be repeated");
  command.option("--precision", settings.precision, "f16 or bf16, for the matmuls of an f32 model");
  command.json_flag(settings.json);
  command.footer("Example: braze compile model.onnx --target sm_90 --dim batch=1..64 -o model.brz");
  command.action([&settings] { run(settings); });
}

}  // namespace braze::tools
