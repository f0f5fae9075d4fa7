// braze explain: a model's kernels, and with a call their times.
#include <fmt/format.h>

#include "base/staged_file.h"
#include "command.h"
#include "inputs.h"
#include "json.h"
#include "report.h"

namespace braze::tools {
namespace {

struct Settings {
  std::string model;
  CallArguments call;
  std::string device;
  std::string html;
  std::string trace;
  bool source = false;
  bool profile = false;
  bool json = false;
};

std::optional<Tensors> call_of(const Program& program, const Settings& settings, bool is_needed) {
  if (settings.call.empty() && !is_needed) {
    return std::nullopt;
  }
  const Calls calls(program, settings.call);
  if (calls.vary()) {
    refuse("a size is a range, but only one call can be explained");
  }
  return calls.inputs(0, program.device().default_stream());
}

void write(const std::string& path, const std::string& text) {
  StagedFile file(path);
  file.append(text);
  file.publish();
}

void run(const Settings& settings) {
  const Device device = open_device(settings.device);
  const Program program = load(settings.model, device);
  const bool profiles = settings.profile || !settings.trace.empty();
  const Explanation explanation =
      explain(program, {.inputs = call_of(program, settings, profiles),
                        .sources = settings.source || !settings.html.empty(),
                        .profile = profiles});

  const std::string title =
      fmt::format("{}: {} operations in {} steps on {}", settings.model, program.operation_count(),
                  explanation.steps.size(), device.name());
  if (!settings.trace.empty()) {
    write(settings.trace, json_text(as_trace(explanation)));
  }
  if (!settings.html.empty()) {
    write(settings.html, as_page(explanation, title));
  }

  if (settings.json) {
    fmt::print("{}", json_text(as_json(explanation)));
  } else if (settings.html.empty()) {
    fmt::print("{}\n{}", title, as_text(explanation));
  } else {
    fmt::print("{}\n{}", title, profiles ? profile_text(explanation) : "");
  }
}

}  // namespace

void add_explain(Command& braze) {
  Command command =
      braze.subcommand("explain", "Show a model's kernels, and why they end where they do");
  auto& settings = command.keep<Settings>();
  command.argument("model", settings.model, "An ONNX file, a .braze graph, or a bundle");
  add_call_options(command, settings.call);
  command.device_option(settings.device);
  command.flag("--source", settings.source, "Print the source of each variant");
  command.flag("--profile", settings.profile,
               "Time each step of the call, and start with the slowest");
  command.option("--html", settings.html, "Write one page with all of it, instead of the text");
  command.option("--trace", settings.trace, "Write the profile as a Chrome trace");
  command.json_flag(settings.json);
  command.footer("Example: braze explain model.onnx --shape 4x64 --profile --html model.html");
  command.action([&settings] { run(settings); });
}

}  // namespace braze::tools
