#include "report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace braze::tools {
namespace {

using Json = nlohmann::ordered_json;
using Step = Explanation::Step;

double share_of_copy_rate(const Explanation& explanation, const Step& step) {
  return static_cast<double>(step.bytes) / step.seconds / explanation.copy_rate;
}

std::string step_as_text(const Explanation& explanation, std::size_t number) {
  const Step& step = explanation.steps[number];
  const std::string speed = speed_of(explanation, number);
  std::string text =
      fmt::format("\n{}{}{}\n", title_of(explanation, number), speed.empty() ? "" : ": ", speed);
  for (const std::string& name : step.provenance) {
    text += fmt::format("  from {}\n", name);
  }
  for (const std::size_t id : step.operations) {
    const Explanation::Operation& operation = explanation.operations[id];
    text += fmt::format("  {} = {}  # {}\n", operation.name, operation.definition, operation.type);
  }
  for (const std::size_t id : step.results) {
    const Explanation::Operation& result = explanation.operations[id];
    text += fmt::format("  stores {}: {}\n", result.name, result.boundary);
  }
  return text + (step.sizes.empty() ? "" : fmt::format("  with {}\n", fmt::join(step.sizes, ", ")));
}

Json step_as_json(const Explanation& explanation, const Step& step) {
  Json entry = {{"kind", step.kind},
                {"provenance", step.provenance},
                {"operations", step.operations},
                {"results", step.results},
                {"reads", step.reads}};
  if (step.kernel) {
    entry.update({{"kernel", *step.kernel}, {"sizes", step.sizes}});
  }
  if (step.variant) {
    entry["variant"] = *step.variant;
  }
  if (step.stage) {
    entry.update({{"stage", *step.stage}, {"runs", step.runs}});
  }
  if (explanation.copy_rate > 0) {
    entry.update({{"seconds", step.seconds},
                  {"bytes", step.bytes},
                  {"share_of_copy_rate", share_of_copy_rate(explanation, step)},
                  {"flops", step.flops},
                  {"bound", step.bound()},
                  {"share_of_bound", step.share_of_bound}});
  }
  return entry;
}

std::ptrdiff_t count_steps(const Explanation& explanation,
                           const std::optional<std::string>& difference) {
  return std::ranges::count(explanation.steps, difference, &Step::difference);
}

}  // namespace

std::string title_of(const Explanation& explanation, std::size_t step) {
  const Step& each = explanation.steps[step];
  std::string title = fmt::format("step {} ({}", step, each.kind);
  if (each.kernel) {
    title += fmt::format(", kernel {}", *each.kernel);
    if (each.variant) {
      title += fmt::format(", variant '{}'", explanation.kernels[*each.kernel][*each.variant].name);
    }
  }
  title += each.stage ? fmt::format(") of stage {}", *each.stage) : ")";
  return title + (each.runs > 1 ? fmt::format(", run {} times", each.runs) : "");
}

std::string speed_of(const Explanation& explanation, std::size_t step) {
  const Step& each = explanation.steps[step];
  return explanation.copy_rate == 0
             ? ""
             : fmt::format("{:.1f} us{}, {:.0f}% of the {} rate", each.seconds * 1e6,
                           each.runs > 1 ? " each" : "", 100 * each.share_of_bound,
                           each.is_bound_by_arithmetic ? "matmul" : "copy");
}

std::map<std::size_t, std::string> shown_kernels(const Explanation& explanation) {
  const bool lacks_call = std::ranges::any_of(
      explanation.steps, [](const Step& step) { return step.kernel && !step.variant; });
  std::map<std::size_t, std::string> titles;
  for (std::size_t kernel = 0; kernel < explanation.kernels.size(); ++kernel) {
    if (std::ranges::count(explanation.steps, kernel, &Step::kernel) != 0) {
      titles[kernel] = fmt::format("kernel {}", kernel);
    } else if (lacks_call) {
      titles[kernel] = fmt::format("kernel {}, which only other calls run", kernel);
    }
  }
  return titles;
}

std::string as_text(const Explanation& explanation) {
  std::string text = explanation.copy_rate > 0 ? profile_text(explanation) + "\n" : "";
  for (const std::string& guard : explanation.guards) {
    text += fmt::format("guard {}\n", guard);
  }
  for (const std::string& line : explanation.control_flow) {
    text += line + "\n";
  }
  for (std::size_t step = 0; step < explanation.steps.size(); ++step) {
    text += step_as_text(explanation, step);
  }

  for (const auto& [kernel, title] : shown_kernels(explanation)) {
    text += fmt::format("\n{}\n", title);
    for (const auto& [name, condition, sources] : explanation.kernels[kernel]) {
      text += fmt::format("  {}{}\n{}", name, condition == "1" ? "" : " if " + condition,
                          fmt::join(sources, "\n"));
    }
  }
  return text;
}

Json as_json(const Explanation& explanation) {
  Json report = {{"guards", explanation.guards},
                 {"operations", Json::array()},
                 {"kernels", Json::array()},
                 {"steps", Json::array()}};
  for (const auto& [name, definition, type, operands, boundary] : explanation.operations) {
    report["operations"].push_back({{"name", name},
                                    {"definition", definition},
                                    {"type", type},
                                    {"operands", operands},
                                    {"boundary", boundary}});
  }
  for (const std::vector<Explanation::Variant>& kernel : explanation.kernels) {
    Json& variants = report["kernels"].emplace_back(Json::array());
    for (const auto& [name, condition, sources] : kernel) {
      variants.push_back({{"name", name}, {"condition", condition}, {"sources", sources}});
    }
  }
  for (const Step& step : explanation.steps) {
    report["steps"].push_back(step_as_json(explanation, step));
  }
  if (!explanation.control_flow.empty()) {
    report["control_flow"] = explanation.control_flow;
  }
  if (explanation.copy_rate > 0) {
    report["copy_rate"] = explanation.copy_rate;
    report["matmul_rates"] = Json::object();
    for (const auto& [type, rate] : explanation.matmul_rates) {
      report["matmul_rates"][to_string(type)] = rate;
    }
  }
  return report;
}

Json as_trace(const Explanation& explanation) {
  Json events = Json::array();
  double start = 0;
  for (const Step& step : explanation.steps) {
    events.push_back({{"name", step.kind},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", start},
                      {"dur", step.seconds * 1e6},
                      {"args",
                       {{"step", title_of(explanation, events.size())},
                        {"from", step.provenance},
                        {"speed", speed_of(explanation, events.size())}}}});
    start += step.seconds * 1e6;
  }
  return {{"traceEvents", events}};
}

std::optional<std::size_t> first_difference(const Explanation& explanation) {
  const auto found = std::ranges::find_if(
      explanation.steps, [](const Step& step) { return !step.difference.value_or("").empty(); });
  return found == explanation.steps.end()
             ? std::nullopt
             : std::optional<std::size_t>(found - explanation.steps.begin());
}

std::string check_as_text(const Explanation& explanation) {
  std::string text = fmt::format("{} of {} steps match the reference", count_steps(explanation, ""),
                                 explanation.steps.size());
  if (const std::ptrdiff_t unchecked = count_steps(explanation, std::nullopt); unchecked > 0) {
    text += fmt::format(", which cannot run the {} hand-written", unchecked);
  }
  for (const auto& [name, error] : explanation.errors) {
    text += std::isfinite(error)
                ? fmt::format("\n{} is within {:.2g} of it, relative to its largest element", name,
                              error)
                : fmt::format("\n{} differs from it in a NaN or an infinity", name);
  }
  return text + "\n";
}

Json check_as_json(const Explanation& explanation) {
  Json report = {{"steps", explanation.steps.size()},
                 {"matching", count_steps(explanation, "")},
                 {"unchecked", count_steps(explanation, std::nullopt)},
                 {"errors", explanation.errors}};
  if (const auto step = first_difference(explanation)) {
    report["first_difference"] = {{"step", *step},
                                  {"message", explanation.steps[*step].difference.value_or("")}};
  }
  return report;
}

}  // namespace braze::tools
