// An explanation as HTML. Every text that comes from it passes through `escaped`.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "report.h"

namespace braze::tools {
namespace {

using Step = Explanation::Step;

constexpr std::string_view style = R"(
body { font: 15px system-ui, sans-serif; margin: 2em auto; max-width: 76em; padding: 0 1em }
code, pre, svg text { font: 13px ui-monospace, monospace }
section { background: var(--colour); border-radius: 6px; margin: 1em 0; padding: .4em 1em }
:target { outline: 2px solid black }
h3 { margin: .4em 0 } h3 span, .type { color: #555; font-weight: normal }
pre { background: white; max-height: 40em; overflow: auto; padding: .6em }
code { overflow-wrap: anywhere } code a { background: var(--colour); color: inherit; outline: 1px solid #0003 }
table { border-collapse: collapse; margin: 1em 0 } th, td { padding: .15em .7em; text-align: right; white-space: nowrap }
tr { border-bottom: 1px solid #ddd } th:last-child, td:last-child, .words { text-align: left } td:last-child { white-space: normal }
svg path { fill: none; stroke: #888 } svg a rect { fill: var(--colour) } svg .time { fill: #444 }
)";

/// The drawing has a row for each step, with arcs on its left and the step's time on its right.
constexpr int row_height = 22;
constexpr int gutter = 120;
constexpr int box_width = 660;
constexpr int bar_width = 110;
constexpr int drawing_width = 1200;

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const bool is_markup = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    result += is_markup ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return result;
}

/// Hues a golden angle apart stay distinct for longest. A library's steps are grey.
std::string colour_of(std::optional<std::size_t> kernel) {
  return kernel ? fmt::format("--colour: hsl({}, 70%, 86%)", *kernel * 137 % 360)
                : "--colour: #e4e4e4";
}

class Page {
 public:
  explicit Page(const Explanation& explanation)
      : explanation_(explanation), steps_(explanation.steps) {
    for (std::size_t step = 0; step < steps_.size(); ++step) {
      for (const std::size_t id : steps_[step].results) {
        writers_[id] = step;
      }
    }
  }

  std::string write(const std::string& title) && {
    add("<!doctype html>\n<html lang=en><meta "
        "charset=utf-8><title>{0}</title><style>{1}</style><h1>{0}</h1>",
        escaped(title), style);
    if (explanation_.copy_rate > 0) {
      add_summary(summarize(explanation_));
    }
    for (const std::string& guard : explanation_.guards) {
      add("<div>For calls with <code>{}</code></div>", escaped(guard));
    }
    if (!explanation_.control_flow.empty()) {
      add("<h2>Control flow</h2><pre>");
      for (const std::string& line : explanation_.control_flow) {
        add("{}", escaped(line));
      }
      add("</pre>");
    }
    add_drawing();
    add("<h2>Steps</h2>");
    for (std::size_t step = 0; step < steps_.size(); ++step) {
      add_step(step);
    }
    add("<h2>Kernels</h2>");
    for (const auto& [kernel, heading] : shown_kernels(explanation_)) {
      add_kernel(kernel, heading);
    }
    return std::move(html_);
  }

 private:
  template <typename... Values>
  void add(fmt::format_string<Values...> pattern, Values&&... values) {
    html_ += fmt::format(pattern, std::forward<Values>(values)...) + "\n";
  }

  void add_summary(const ProfileSummary& summary) {
    const auto time_cells = [&](double seconds) {
      return fmt::format("<td>{:.1f}<td>{:.0f}%", seconds * 1e6, 100 * summary.share_of(seconds));
    };
    add("<p>{:.1f} us in all; {}.</p>", summary.seconds * 1e6, escaped(summary.bounds));

    add("<table><tr><th>Steps<th>us<th>Time<th>Kind");
    for (const auto& [name, steps, seconds] : summary.kinds) {
      add("<tr><td>{}{}<td>{}", steps, time_cells(seconds), escaped(name));
    }
    add("</table>");

    add("<table><tr><th>Step<th>us<th>Time<th>Runs<th class=words>Share of its bound"
        "<th class=words>Kind<th>From");
    for (const std::size_t number : summary.slowest) {
      const Step& step = steps_[number];
      add("<tr><td><a href=#step{0}>{0}</a>{1}<td>{2}<td class=words>{3:.0f}% of {4}"
          "<td class=words>{5}<td><code>{6}</code>",
          number, time_cells(step.total_seconds()), step.runs, 100 * step.share_of_bound,
          step.bound(), escaped(step.kind), escaped(brief_provenance(step)));
    }
    add("</table>");
  }

  void add_drawing() {
    double longest = 0;
    for (const Step& step : steps_) {
      longest = std::max(longest, step.total_seconds());
    }

    add("<h2>Graph</h2><svg viewBox='0 0 {} {}'>", drawing_width, steps_.size() * row_height);
    for (std::size_t step = 0; step < steps_.size(); ++step) {
      const std::size_t top = step * row_height;
      for (const std::size_t id : steps_[step].reads) {
        if (const auto writer = writers_.find(id); writer != writers_.end()) {
          const std::size_t rows = step - writer->second;
          add("<path d='M{} {} a{} {} 0 0 1 0 -{}'/>", gutter, top + row_height / 2,
              gutter * rows / (rows + 8), rows * row_height / 2, rows * row_height);
        }
      }
      add_box(step, top);
      if (longest > 0) {
        const double length = bar_width * steps_[step].total_seconds() / longest;
        const int left = gutter + box_width + 10;
        add("<rect class=time x={} y={} width={:.1f} height=10 /><text x={:.1f} y={}>{}</text>",
            left, top + 6, length, left + length + 6, top + 15,
            escaped(speed_of(explanation_, step)));
      }
    }
    add("</svg>");
  }

  /// The inner drawing cuts off a label that is too long, and the tooltip has the title.
  void add_box(std::size_t number, std::size_t top) {
    const Step& step = steps_[number];
    const std::string label = fmt::format(
        "{} {}{}{}{}", number, step.kind, step.runs > 1 ? fmt::format(", {} times", step.runs) : "",
        step.provenance.empty() ? "" : ": ", brief_provenance(step));
    add("<a href=#step{} style='{}'><title>{}</title><svg x={} y={} width={} height={}>"
        "<rect width=100% height=100% rx=4 /><text x=6 y=14>{}</text></svg></a>",
        number, colour_of(step.kernel), escaped(title_of(explanation_, number)), gutter, top + 1,
        box_width, row_height - 2, escaped(label));
  }

  void add_step(std::size_t number) {
    const Step& step = steps_[number];
    add("<section id=step{} style='{}'><h3>{} <span>{}</span></h3>", number, colour_of(step.kernel),
        escaped(title_of(explanation_, number)), escaped(speed_of(explanation_, number)));
    if (!step.provenance.empty()) {
      add("<p>From <code>{}</code></p>",
          escaped(fmt::format("{}", fmt::join(step.provenance, ", "))));
    }
    for (const std::size_t id : step.reads) {
      const Explanation::Operation& read = explanation_.operations[id];
      const auto writer = writers_.find(id);
      const std::string origin =
          writer != writers_.end()
              ? fmt::format("<a href=#step{0} style='{1}'>from step {0}</a>", writer->second,
                            colour_of(steps_[writer->second].kernel))
          : read.definition.empty() ? "an input"
                                    : "a constant";
      add("<div><code>{}: {} <span class=type>{}</span></code></div>", escaped(read.name), origin,
          escaped(read.type));
    }
    for (const std::size_t id : step.operations) {
      const Explanation::Operation& operation = explanation_.operations[id];
      add("<div><code>{} = {} <span class=type>{}</span></code></div>", escaped(operation.name),
          escaped(operation.definition), escaped(operation.type));
    }
    for (const std::size_t id : step.results) {
      const Explanation::Operation& result = explanation_.operations[id];
      add("<p>Stores <code>{}</code>: {}.</p>", escaped(result.name), escaped(result.boundary));
    }
    if (step.kernel) {
      add("<p><a href=#kernel{0}>Kernel {0}</a> <code>{1}</code></p>", *step.kernel,
          escaped(fmt::format("{}", fmt::join(step.sizes, ", "))));
    }
    add("</section>");
  }

  void add_kernel(std::size_t kernel, const std::string& heading) {
    add("<section id=kernel{} style='{}'><h3>{}</h3>", kernel, colour_of(kernel), heading);
    for (const auto& [name, condition, sources] : explanation_.kernels[kernel]) {
      add("<details><summary>{} <code>{}</code></summary>", escaped(name),
          condition == "1" ? "" : "if " + escaped(condition));
      for (const std::string& source : sources) {
        add("<pre>{}</pre>", escaped(source));
      }
      add("{}</details>", sources.empty() ? "It needs more than the device has." : "");
    }
    add("</section>");
  }

  const Explanation& explanation_;
  const std::vector<Step>& steps_;
  /// By operation: the step that stores it.
  std::map<std::size_t, std::size_t> writers_;
  std::string html_;
};

}  // namespace

std::string as_page(const Explanation& explanation, const std::string& title) {
  return Page(explanation).write(title);
}

}  // namespace braze::tools
