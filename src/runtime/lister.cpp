#include "runtime/lister.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "jit/counters.h"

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

LaunchList Executable::Lister::run(Variants policy) && {
  list_outputs();
  for (std::size_t step = 0; step < plan_.steps.size(); ++step) {
    std::visit([&](const auto& planned) { add_task(step, planned); }, plan_.steps[step]);
  }
  choose_variants(policy);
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
  const bool can_share = numbers[1] != 0;
  if (can_share) {
    shared_[kernel.buffers[0]] = shared_[kernel.buffers[1]];
  }
  if (can_share || !is_needed) {
    return;
  }

  Task task{.step = step, .kernel = &executable_.kernels_[kernel.kernel]};
  int alignment = full_alignment;
  for (const plan::BufferId id : kernel.buffers) {
    const plan::Buffer& buffer = plan_.buffers[task.buffers.emplace_back(shared_[id])];
    if (buffer.kind == Kind::input || buffer.kind == Kind::output) {
      alignment = std::min(alignment, alignments_[locate(shared_[id]).base]);
    }
  }
  task.sizes.assign(numbers.begin() + 2, numbers.begin() + 2 + std::ssize(kernel.sizes));
  task.sizes.push_back(alignment);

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

void Executable::Lister::choose_variants(Variants policy) {
  const bool may_stand_in = policy == Variants::background;
  for (bool has_waited = false;; has_waited = true) {
    std::vector<Variant*> missing;
    const auto need = [&](Variant* variant) {
      if (variant != nullptr && std::ranges::count(missing, variant) == 0) {
        missing.push_back(variant);
      }
    };

    // A call that has waited at all gets the best there is.
    for (Task& task : tasks_) {
      if (task.kernel != nullptr) {
        need(choose(task, may_stand_in && !has_waited));
      }
    }
    // With each kernel's most general variant at hand, no later call has to wait.
    for (const Kernel& kernel : executable_.kernels_) {
      if (may_stand_in && kernel.variants.back()->state() != Variant::State::ready) {
        need(has_waited ? nullptr : kernel.variants.back().get());
      }
    }

    if (missing.empty()) {
      return;
    }
    if (!has_waited) {
      jit::counters().compile_waits.add();
    }
    list_.is_provisional = false;
    build_all(missing);
  }
}

Variant* Executable::Lister::choose(Task& task, bool may_stand_in) {
  using enum Variant::State;
  const auto best =
      std::ranges::find_if(task.candidates, [](auto* v) { return v->state() != unfit; });
  if (best == task.candidates.end()) {
    fail(ErrorKind::unsupported, "a kernel needs more than {} has",
         executable_.context_.device().name());
  }

  const auto at_hand = std::ranges::find(best, task.candidates.end(), ready, &Variant::state);
  if (at_hand != best) {
    if (at_hand == task.candidates.end() || !may_stand_in || (*best)->state() == failed) {
      return *best;
    }
    (*best)->request(jit::Priority::background);
    list_.is_provisional = true;
  }
  task.chosen = *at_hand;
  return nullptr;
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
    } else {
      list_product(task, buffers);
    }

    for (const plan::BufferId id : task.buffers) {
      if (last_use[id] == &task && offsets_[id]) {
        arena_.release(*std::exchange(offsets_[id], std::nullopt));
      }
    }
  }
  list_.workspace_bytes = arena_.size();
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
                                  .shared_bytes = code.shared_bytes},
                        .buffers = {buffers.begin(), buffers.begin() + static_cast<std::ptrdiff_t>(
                                                                           code.buffer_count)}};
    for (const auto& [size, type] : code.sizes) {
      launch.sizes.push_back({*number++, size_of(type)});
    }
    if (launch.shape.grid[0] > 0) {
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
  const device::Matmul product{.type = step.type,
                               .batch = sizes[0],
                               .m = sizes[1],
                               .n = sizes[2],
                               .k = sizes[3],
                               .a_transposed = step.a_transposed,
                               .b_transposed = step.b_transposed,
                               .b_packed = packed != nullptr};
  if (product.k == 0) {
    list_.commands.emplace_back(Clearing{buffers[0], static_cast<std::size_t>(numbers_[step.c])});
  } else {
    list_.commands.emplace_back(LibraryProduct{product, buffers[0], buffers[1],
                                               packed != nullptr ? Location{packed} : buffers[2]});
  }
}

}  // namespace braze::runtime
