#include "runtime/program.h"

#include <algorithm>
#include <random>
#include <set>

#include "base/error.h"

namespace braze::runtime {
namespace {

Dispatcher::Planner planner_of(const plan::Routine& routine) {
  return [plan = routine.plan](const sym::Substitution& sample) { return plan(&sample).value(); };
}

bool takes(const plan::Signature& inputs, std::span<const device::TensorView> tensors) {
  return std::ranges::equal(std::span(inputs).subspan(1), tensors,
                            [](const plan::Input& input, const device::TensorView& tensor) {
                              return input.type == tensor.dtype &&
                                     input.shape.size() == tensor.shape.size();
                            });
}

std::uint64_t random_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>()(entropy);
}

}  // namespace

Callee::Callee(plan::RoutinePointer routine, jit::Context& context, const Dispatcher* sibling)
    : routine_(std::move(routine)),
      context_(context),
      dispatcher_(routine_->inputs, planner_of(*routine_), context, sibling) {
  std::ranges::for_each(routine_->plans, [&](const auto& plan) { dispatcher_.adopt(plan); });
  if (routine_->plans.empty()) {
    if (std::optional<plan::Compiled> likely = routine_->plan(nullptr)) {
      dispatcher_.adopt(std::move(*likely));
    }
  }
  for (const plan::RoutinePointer& overload : routine_->overloads) {
    overloads_.push_back(std::make_unique<Callee>(overload, context, &dispatcher_));
  }
}

Callee& Callee::overload_for(std::span<const device::TensorView> tensors) {
  if (!routine_->with_ranks || takes(routine_->inputs, tensors)) {
    return *this;
  }
  const std::scoped_lock lock(mutex_);
  for (const std::unique_ptr<Callee>& overload : overloads_) {
    if (takes(overload->routine_->inputs, tensors)) {
      return *overload;
    }
  }

  plan::Ranks ranks;
  for (const device::TensorView& tensor : tensors) {
    ranks.emplace_back(tensor.dtype, tensor.shape.size());
  }
  return *overloads_.emplace_back(
      std::make_unique<Callee>(routine_->with_ranks(ranks), context_, &dispatcher_));
}

plan::Routine Callee::snapshot() {
  plan::Routine routine{routine_->inputs, routine_->plan, routine_->with_ranks, routine_->origin,
                        dispatcher_.plans()};
  const std::scoped_lock lock(mutex_);
  for (const std::unique_ptr<Callee>& overload : overloads_) {
    routine.overloads.push_back(std::make_shared<const plan::Routine>(overload->snapshot()));
  }
  return routine;
}

Program::Program(plan::Routine routine, std::vector<plan::Port> outputs, jit::Context& context,
                 const Program* sibling, const Options& settings)
    : context_(context),
      dispatcher_(routine.inputs, planner_of(routine), context,
                  sibling != nullptr ? &sibling->dispatcher_ : nullptr, settings),
      outputs_(std::move(outputs)),
      workspace_limit_(sibling != nullptr ? sibling->workspace_limit_ : settings.workspace_limit),
      threads_(sibling != nullptr ? sibling->threads_ : std::make_shared<std::atomic<int>>(0)),
      replays_(context.device()),
      seed_(settings.seed ? *settings.seed : random_seed()) {
  std::ranges::for_each(routine.plans, [&](auto& plan) { dispatcher_.adopt(std::move(plan)); });

  // The first plan of each routine is its likely one, and a loop's counts once.
  std::vector<Dispatcher*> likely = {&dispatcher_};
  while (!likely.empty()) {
    const auto plans = likely.back()->executables();
    likely.pop_back();
    if (plans.empty()) {
      continue;
    }
    kernel_count_ += typical_steps(plans[0]->plan()).size();
    const ControlFlow* flow = plans[0]->control_flow();
    for (std::size_t i = 0; flow != nullptr && i < flow->routines().size(); ++i) {
      likely.push_back(&flow->callee(i, *this).dispatcher());
    }
  }
}

std::shared_ptr<Callee> Program::callee_for(const plan::RoutinePointer& routine) {
  if (std::shared_ptr<Callee> known = find_callee(*routine)) {
    return known;
  }
  // Of two threads that plan it at once, the first to finish serves both.
  const auto made = std::make_shared<Callee>(routine, context_, &dispatcher_);
  const std::scoped_lock lock(mutex_);
  std::erase_if(callees_, [](const auto& entry) { return entry.second.expired(); });
  const std::shared_ptr<Callee> first =
      callees_.try_emplace(routine->identity(), made).first->second.lock();
  return first ? first : made;
}

std::shared_ptr<Callee> Program::find_callee(const plan::Routine& routine) {
  const std::scoped_lock lock(mutex_);
  const auto found = callees_.find(routine.identity());
  return found != callees_.end() ? found->second.lock() : nullptr;
}

std::vector<std::shared_ptr<const Executable>> Program::executables() {
  std::vector<std::shared_ptr<const Executable>> all = dispatcher_.executables();
  std::set<const Callee*> seen;
  for (std::size_t next = 0; next < all.size(); ++next) {
    const ControlFlow* flow = all[next]->control_flow();
    for (std::size_t i = 0; flow != nullptr && i < flow->routines().size(); ++i) {
      if (Callee& callee = flow->callee(i, *this); seen.insert(&callee).second) {
        std::ranges::move(callee.dispatcher().executables(), std::back_inserter(all));
      }
    }
  }
  return all;
}

std::vector<std::size_t> typical_steps(const plan::Plan& plan) {
  std::vector<std::size_t> steps;
  for (std::size_t step = 0; step < plan.steps.size(); ++step) {
    if (!plan.may_share(plan.steps[step]) && !plan.steps[step].is_rare) {
      steps.push_back(step);
      step += plan.steps[step].replaces;
    }
  }
  return steps;
}

}  // namespace braze::runtime
