#include "compiler/shortcuts.h"

#include <algorithm>
#include <utility>

#include "graph/control_flow.h"

namespace braze::compiler {
namespace {

using Kind = plan::Buffer::Kind;

/// A region's inputs are not the caller's, unless they are state.
bool is_callers(const plan::Plan& plan, const plan::Buffer& buffer) {
  return buffer.kind == Kind::input &&
         (plan.inputs[0].name != graph::sizes_input_name || plan.inputs[buffer.port].updated_by);
}

bool can_update(const plan::Plan& plan, const plan::Step& step) {
  return std::ranges::any_of(step.overwritable, [&](const std::pair<int, int>& pair) {
    return plan.buffers[step.buffers[pair.first]].kind == Kind::output &&
           is_callers(plan, plan.buffers[step.buffers[pair.second]]);
  });
}

}  // namespace

bool can_replace(const plan::Plan& plan, const Shortcut& shortcut) {
  return std::ranges::none_of(
      std::span(plan.steps).subspan(shortcut.first, shortcut.count),
      [&](const plan::Step& step) { return step.can_share != 0 || can_update(plan, step); });
}

std::vector<std::size_t> last_uses_of(const plan::Plan& plan) {
  std::vector<std::size_t> last(plan.buffers.size(), plan.steps.size());
  for (std::size_t step = 0; step < plan.steps.size(); ++step) {
    for (const plan::BufferId id : plan.steps[step].buffers) {
      if (plan.buffers[id].kind == Kind::temporary) {
        last[id] = step;
      }
    }
  }
  return last;
}

void insert_shortcuts(Planned& planned, std::vector<Shortcut> shortcuts) {
  std::ranges::stable_sort(shortcuts, {}, &Shortcut::first);
  const auto position_of = [&](std::size_t step) {
    return step +
           (std::ranges::upper_bound(shortcuts, step, {}, &Shortcut::first) - shortcuts.begin());
  };

  std::vector<plan::Step>& steps = planned.plan.steps;
  std::vector<plan::Step> plain = std::exchange(steps, {});
  auto results = std::exchange(planned.results, {});
  auto next = shortcuts.begin();
  for (std::size_t step = 0; step < plain.size(); ++step) {
    for (; next != shortcuts.end() && next->first == step; ++next) {
      next->step.replaces = static_cast<int>(position_of(step + next->count - 1) - steps.size());
      steps.push_back(std::move(next->step));
      auto& all = planned.results.emplace_back();
      for (const auto& own : std::span(results).subspan(step, next->count)) {
        all.insert(own.begin(), own.end());
      }
    }
    steps.push_back(std::move(plain[step]));
    planned.results.push_back(std::move(results[step]));
  }
}

}  // namespace braze::compiler
