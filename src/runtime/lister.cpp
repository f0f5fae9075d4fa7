#include "runtime/lister.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "jit/counters.h"
#include "runtime/hand_written.h"

namespace braze::runtime {

using Kind = plan::Buffer::Kind;

Executable::Lister::Lister(const Executable& executable, std::vector<std::int64_t> numbers,
                           std::span<const int> alignments)
    : executable_(executable),
      plan_(executable.plan_),
      numbers_(std::move(numbers)),
      alignments_(alignments),
      workspace_(alignments.size()),
      shared_(plan_.buffers.size()),
      offsets_(plan_.buffers.size()) {
  std::iota(shared_.begin(), shared_.end(), 0);
}

LaunchList Executable::Lister::run(Variants policy, Tune tune) && {
  list_outputs();
  for (std::size_t step = 0; step < plan_.steps.size(); ++step) {
    std::visit([&](const auto& planned) { add_task(step, planned); }, plan_.steps[step]);
  }
  if (tune != Tune::off) {
    put_fastest_first(tune);
  }
  choose_variants(plan_.is_built ? Variants::wait : policy);
  list_commands();
  return std::move(list_);
}

void Executable::Lister::list_outputs() {
  auto sizes = numbers_.begin() + std::ssize(plan_.buffers);
  for (const plan::Output& output : plan_.outputs) {
    const auto end = sizes + std::ssize(output.shape);
    list_.outputs.push_back({plan_.buffers[output.buffer].type, {sizes, end}, &output.may_replace});
    sizes = end;
  }
}

std::span<const std::int64_t> Executable::Lister::numbers_of(std::size_t step) const {
  return std::span(numbers_).subspan(executable_.steps_[step].first_number);
}

void Executable::Lister::add_task(std::size_t step, const plan::KernelStep& kernel) {
  const std::span numbers = numbers_of(step);
  const bool is_needed = numbers[0] != 0;
  const bool is_copy = numbers[1] != 0;
  const bool can_share = is_copy && plan_.may_share(kernel);
  if (can_share) {
    shared_[kernel.buffers[0]] = shared_[kernel.buffers[1]];
  }
  if (can_share || !is_needed) {
    return;
  }

  Task task{.step = step,
            .kernel = &executable_.kernels_[kernel.kernel],
            .replaces = static_cast<std::size_t>(kernel.replaces),
            .is_copy = is_copy,
            .is_epilogue = kernel.is_epilogue};
  for (const plan::BufferId id : kernel.buffers) {
    task.buffers.push_back(shared_[id]);
  }
  task.sizes.assign(numbers.begin() + 2, numbers.begin() + 2 + std::ssize(kernel.sizes));
  for (const Kind kind : {Kind::input, Kind::output}) {
    const auto is_fine = [&](plan::BufferId id) {
      return plan_.buffers[id].kind != kind || alignments_[locate(id).base] == full_alignment;
    };
    task.sizes.push_back(std::ranges::all_of(task.buffers, is_fine) ? 1 : 0);
  }

  if (const bool is_aligned = task.sizes.end()[-2] != 0 && task.sizes.back() != 0; is_aligned) {
    if (auto planned = plan_convolution(step, kernel)) {
      tasks_.push_back({step, std::move(task.buffers), std::move(planned)});
      return;
    }
  }

  std::vector<std::int64_t> holds(task.kernel->variants.size());
  task.kernel->conditions.evaluate(task.sizes, holds);
  for (std::size_t variant = 0; variant < holds.size(); ++variant) {
    if (holds[variant] != 0) {
      task.candidates.push_back(task.kernel->variants[variant].get());
    }
  }
  tasks_.push_back(std::move(task));
}

void Executable::Lister::add_task(std::size_t step, const plan::MatmulStep& product) {
  if (numbers_[product.c] != 0) {
    tasks_.push_back({step, {product.c, shared_[product.a], shared_[product.b]}});
  }
}

std::shared_ptr<const device::Convolver::Plan> Executable::Lister::plan_convolution(
    std::size_t step, const plan::KernelStep& kernel) const {
  device::Convolver* const convolver = executable_.steps_[step].convolver.get();
  if (convolver == nullptr ||
      std::ranges::any_of(kernel.buffers, [&](plan::BufferId id) { return numbers_[id] == 0; })) {
    return nullptr;
  }
  auto number = numbers_of(step).begin() + 2 + std::ssize(kernel.sizes);
  return convolver->plan(kernel.convolution->map([&](const sym::Expr&) { return *number++; }));
}

void Executable::Lister::choose_variants(Variants policy) {
  // With each kernel's general variant at hand, no later call has to wait.
  std::vector<Variant*> missing;
  if (policy == Variants::background) {
    std::ranges::copy_if(
        executable_.general_, std::back_inserter(missing),
        [](const Variant* variant) { return variant->state() != Variant::State::ready; });
  }

  // A call that waits at all gets the best there is.
  std::vector<Variant*> wanted = try_to_choose(policy == Variants::background && missing.empty());
  missing.insert(missing.begin(), wanted.begin(), wanted.end());
  if (!missing.empty() && !plan_.is_built) {
    jit::counters().compile_waits.add();
  }
  for (; !missing.empty(); missing = try_to_choose(false)) {
    build_all(missing);
  }
  std::erase_if(tasks_, [](const Task& task) { return task.is_left_out; });
}

std::vector<Variant*> Executable::Lister::try_to_choose(bool may_stand_in) {
  list_.is_provisional = false;
  std::vector<Variant*> missing;
  std::size_t next_step = 0;
  for (Task& task : tasks_) {
    task.is_left_out = task.step < next_step;
    if (task.is_left_out || task.kernel == nullptr) {
      continue;
    }

    choose(task, may_stand_in);
    task.is_left_out = task.chosen == nullptr;
    if (task.chosen != nullptr) {
      next_step = task.step + 1 + task.replaces;
      if (task.chosen->state() != Variant::State::ready &&
          std::ranges::count(missing, task.chosen) == 0) {
        missing.push_back(task.chosen);
      }
    }
  }
  return missing;
}

/// Only a shortcut may end up with no variant.
void Executable::Lister::choose(Task& task, bool may_stand_in) {
  using enum Variant::State;
  std::erase_if(task.candidates, [](const Variant* variant) { return variant->state() == unfit; });
  if (task.candidates.empty() && task.replaces == 0) {
    fail(ErrorKind::unsupported,
         "every variant of a kernel needs more threads in a block than {} has registers for",
         executable_.context_.device().name());
  }

  Variant* const best = task.candidates.empty() ? nullptr : task.candidates[0];
  task.chosen = best;
  if (best != nullptr && may_stand_in && best->state() != ready && best->state() != failed) {
    best->request(jit::Priority::background);
    list_.is_provisional = true;
    const auto at_hand = std::ranges::find(task.candidates, ready, &Variant::state);
    task.chosen = at_hand != task.candidates.end() ? *at_hand : task.replaces == 0 ? best : nullptr;
  }
}

void Executable::Lister::list_commands() {
  std::vector<const Task*> last_use(plan_.buffers.size());
  for (const Task& task : tasks_) {
    for (const plan::BufferId id : task.buffers) {
      last_use[id] = &task;
    }
  }

  for (const Task& task : tasks_) {
    std::vector<Location> buffers;
    for (const plan::BufferId id : task.buffers) {
      buffers.push_back(locate(id));
      buffers.back().type = plan_.buffers[id].type;
    }
    if (task.kernel != nullptr) {
      list_launches(task, std::move(buffers));
    } else if (task.convolution) {
      list_.commands.emplace_back(
          LibraryConvolution{task.convolution, buffers[0], buffers[1], buffers[2]});
    } else {
      list_product(task, buffers);
    }
    note_step(task);

    for (const plan::BufferId id : task.buffers) {
      if (last_use[id] == &task && offsets_[id]) {
        arena_.release(*std::exchange(offsets_[id], std::nullopt));
      }
    }
  }
  list_.workspace_bytes = arena_.size();
}

void Executable::Lister::note_step(const Task& task) {
  LaunchList::Step step{task.step, list_.commands.size(), std::nullopt};
  if (task.kernel != nullptr) {
    const auto& variants = task.kernel->variants;
    step.variant =
        std::ranges::find(variants, task.chosen, &std::shared_ptr<Variant>::get) - variants.begin();
  }
  if (step.end > (list_.steps.empty() ? 0 : list_.steps.back().end)) {
    list_.steps.push_back(step);
  } else if (task.is_epilogue) {
    list_.steps.back() = step;
  }
}

Location Executable::Lister::locate(plan::BufferId id) {
  const plan::Buffer& buffer = plan_.buffers[id];
  switch (buffer.kind) {
    case Kind::input:
      return {.base = static_cast<std::size_t>(buffer.port)};
    case Kind::output:
      return {.base = plan_.inputs.size() + buffer.port};
    case Kind::constant:
      return {.constant = executable_.constants_[id].get()};
    case Kind::temporary:
      break;
  }
  if (!offsets_[id]) {
    offsets_[id] = arena_.take(numbers_[id]);
  }
  return {.base = workspace_, .offset = *offsets_[id]};
}

void Executable::Lister::list_launches(const Task& task, std::vector<Location> buffers) {
  if (plan_.kernels[task.kernel - executable_.kernels_.data()].checks_indices) {
    buffers.push_back({.base = workspace_ + 1});
    list_.needs_status = true;
  }

  const Loaded& variant = task.chosen->loaded();
  std::vector<std::int64_t> numbers(variant.numbers.result_count());
  variant.numbers.evaluate(task.sizes, numbers);
  auto number = numbers.begin();

  const std::size_t first_scratch = buffers.size();
  for (std::size_t i = 0; i < variant.code.scratch_bytes.size(); ++i) {
    buffers.push_back({.base = workspace_, .offset = arena_.take(*number++)});
  }

  for (std::size_t i = 0; i < variant.functions.size(); ++i) {
    const plan::Code::Launch& code = variant.code.launches[i];
    KernelLaunch launch{.code = &code,
                        .function = variant.functions[i].get(),
                        .shape = {.grid = {*number++, 1, 1},
                                  .block = {code.threads, 1, 1},
                                  .cluster = {code.cluster, 1, 1},
                                  .shared_bytes = code.shared_bytes,
                                  .starts_early = code.starts_early},
                        .buffers = {buffers.begin(), buffers.begin() + static_cast<std::ptrdiff_t>(
                                                                           code.buffer_count)}};
    launch.is_copy = task.is_copy;
    for (const auto& [size, type] : code.sizes) {
      launch.sizes.push_back({*number++, size_of(type)});
    }
    if (code.rule) {
      launch.shape = shape_by_rule(code, {number, code.rule->numbers.size()}, *launch.function,
                                   executable_.context_.device().target());
      number += std::ssize(code.rule->numbers);
    }
    // A product with nothing to add up is a Clearing.
    auto* product = task.is_epilogue && task.chosen == task.kernel->variants[0].get()
                        ? std::get_if<LibraryProduct>(&list_.commands.back())
                        : nullptr;
    if (product != nullptr) {
      product->epilogue = std::move(launch);
    } else if (launch.shape.grid[0] > 0) {
      list_.commands.emplace_back(std::move(launch));
    }
  }

  for (const Location& scratch : std::span(buffers).subspan(first_scratch)) {
    arena_.release(scratch.offset);
  }
}

void Executable::Lister::list_product(const Task& task, std::span<const Location> buffers) {
  const auto& step = std::get<plan::MatmulStep>(plan_.steps[task.step]);
  const std::span sizes = numbers_of(task.step);
  const device::Buffer* packed = executable_.steps_[task.step].packed.get();
  const device::Matmul product{
      .type = step.type,
      .batch = sizes[0],
      .m = sizes[1],
      .n = sizes[2],
      .k = sizes[3],
      .a_transposed = step.a_transposed,
      .b_transposed = step.b_transposed,
      .b_packed = packed != nullptr,
      .bias = step.bias ? executable_.constants_[*step.bias].get() : nullptr};
  if (product.k == 0) {
    list_.commands.emplace_back(Clearing{buffers[0], static_cast<std::size_t>(numbers_[step.c])});
  } else {
    list_.commands.emplace_back(LibraryProduct{product, buffers[0], buffers[1],
                                               packed != nullptr ? Location{packed} : buffers[2]});
  }
}

}  // namespace braze::runtime
