#include "inspect/outline.h"

#include <set>

#include "base/format.h"
#include "base/overloaded.h"

namespace braze::inspect {
namespace {

using Lines = std::vector<std::string>;
using plan::ControlStep;

class Outliner {
 public:
  Outliner(const PlansOf& plans_of, const StageOf& stage_of)
      : plans_of_(plans_of), stage_of_(stage_of) {}

  /// Nothing if it is a stage that was not reached.
  Lines of_plan(const plan::Compiled& compiled) {
    if (!compiled.plan.control) {
      const std::optional<std::size_t> stage = stage_of_(compiled);
      return stage ? Lines{format("stage {}", *stage)} : Lines();
    }
    Lines lines;
    for (const sym::Expr& guard : compiled.plan.guards) {
      lines.push_back(format("guard {}", guard));
    }
    for (const ControlStep& step : compiled.plan.control->steps) {
      add_step(step, compiled, lines);
    }
    return lines;
  }

 private:
  static void add(Lines& lines, const Lines& more, const std::string& indent = "") {
    for (const std::string& line : more) {
      lines.push_back(indent + line);
    }
  }

  Lines of_routine(const plan::RoutinePointer& routine) {
    if (!seen_.insert(routine->identity()).second) {
      return {"as above"};
    }
    kept_.push_back(routine);
    const std::vector<plan::Compiled> plans = plans_of_(*routine);
    std::vector<Lines> ways;
    for (const plan::Compiled& compiled : plans) {
      if (Lines way = of_plan(compiled); !way.empty()) {
        ways.push_back(std::move(way));
      }
    }
    if (ways.size() <= 1) {
      return ways.empty() ? Lines{plans.empty() ? "not planned" : "not reached"} : ways[0];
    }

    Lines lines;
    for (const Lines& way : ways) {
      lines.emplace_back(lines.empty() ? "either:" : "or:");
      add(lines, way, "  ");
    }
    return lines;
  }

  void add_step(const ControlStep& step, const plan::Compiled& compiled, Lines& lines) {
    const auto routine = [&](std::size_t i) {
      return of_routine(compiled.routines[step.routines[i]]);
    };
    match(
        step.action,
        [&](const ControlStep::ReadSizes&) {
          lines.push_back(format("{}read {}", step.context, join(step.defines)));
        },
        [&](const ControlStep::NewSeed&) { lines.push_back(step.context + "new seed"); },
        [&](const ControlStep::Call&) { add(lines, routine(0)); },
        [&](const ControlStep::If& branch) {
          lines.push_back(format("{}if {}:", step.context, branch.condition));
          add(lines, routine(0), "  ");
          lines.emplace_back("else:");
          add(lines, routine(1), "  ");
        },
        [&](const ControlStep::Loop& loop) {
          lines.push_back(format("{}loop{}{}:", step.context,
                                 loop.steps == INT64_MAX ? "" : format(" {} times", loop.steps),
                                 loop.is_conditional ? " while its condition holds" : ""));
          add(lines, routine(0), "  ");
        });
  }

  const PlansOf& plans_of_;
  const StageOf& stage_of_;
  /// The identities of those that are kept, so that no other can get one.
  std::set<const void*> seen_;
  std::vector<plan::RoutinePointer> kept_;
};

}  // namespace

Lines outline(const plan::Compiled& whole, const PlansOf& plans_of, const StageOf& stage_of) {
  return Outliner(plans_of, stage_of).of_plan(whole);
}

}  // namespace braze::inspect
