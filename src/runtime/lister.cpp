#include "runtime/lister.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "jit/counters.h"
#include "runtime/hand_written.h"

namespace braze::runtime {

using Kind = plan::Buffer::Kind;

/// A kernel at more sizes than this, as in an optimiser's step, is not worth a search for each.
constexpr std::size_t most_known_choices = 16;

/// In picoseconds. A library takes longer than this to plan for new sizes, so a variant that is
/// compiled and loses no more against the best one serves before it.
constexpr std::int64_t tolerable_delay = 100'000'000;

Executable::Lister::Lister(const Executable& executable, std::vector<std::int64_t> numbers,
                           std::span<const int> alignments, const Listing& listing)
    : executable_(executable),
      plan_(executable.plan_),
      numbers_(std::move(numbers)),
      alignments_(alignments),
      listing_(listing),
      workspace_(alignments.size()),
      shared_(plan_.buffers.size()),
      known_(plan_.kernels.size()),
      offsets_(plan_.buffers.size()) {
  std::iota(shared_.begin(), shared_.end(), 0);
  tasks_.reserve(plan_.steps.size());
  list_.memory = std::make_shared<std::pmr::monotonic_buffer_resource>();
}

LaunchList Executable::Lister::run() && {
  list_outputs();
  for (std::size_t step = 0; step < plan_.steps.size(); ++step) {
    add_task(step);
  }
  if (listing_.tune != Tune::off) {
    put_fastest_first(listing_.tune);
  }
  choose_variants(plan_.is_built ? Variants::wait : listing_.variants);
  list_commands();
  return std::move(list_);
}

void Executable::Lister::list_outputs() {
  auto sizes = numbers_.begin() + std::ssize(plan_.buffers);
  for (const plan::Output& output : plan_.outputs) {
    const auto end = sizes + std::ssize(output.shape);
    list_.outputs.push_back(
        {plan_.buffers[output.buffer].type, {sizes, end}, &output.may_replace, *end});
    sizes = end + 1;
  }
}

void Executable::Lister::add_task(std::size_t position) {
  const plan::Step& step = plan_.steps[position];
  const std::span numbers = std::span(numbers_).subspan(executable_.first_numbers_[position]);
  const bool is_needed = numbers[0] != 0;
  const bool is_copy = numbers[1] != 0;
  const bool can_share = is_copy && plan_.may_share(step);
  if (can_share) {
    shared_[step.buffers[0]] = shared_[step.buffers[1]];
  }
  if (can_share || !is_needed) {
    return;
  }

  sizes_.assign(numbers.begin() + 2, numbers.begin() + 2 + std::ssize(step.sizes));
  sizes_.push_back(are_aligned(step.buffers, Kind::input) ? 1 : 0);
  sizes_.push_back(are_aligned(step.buffers, Kind::output) ? 1 : 0);
  tasks_.push_back({.step = position, .choice = &choice_for(step, sizes_), .is_copy = is_copy});
}

bool Executable::Lister::are_aligned(std::span<const plan::BufferId> buffers, Kind kind) {
  return std::ranges::all_of(buffers, [&](plan::BufferId id) {
    return plan_.buffers[shared_[id]].kind != kind ||
           alignments_[locate(shared_[id]).base] == full_alignment;
  });
}

Executable::Lister::Choice& Executable::Lister::choice_for(const plan::Step& step,
                                                           std::span<const std::int64_t> sizes) {
  std::vector<Choice*>& known = known_[step.kernel];
  for (Choice* choice : known) {
    if (std::ranges::equal(choice->sizes, sizes)) {
      return *choice;
    }
  }

  const Kernel& kernel = executable_.kernels_[step.kernel];
  Choice& choice = choices_.emplace_back(Choice{&step, &kernel, {sizes.begin(), sizes.end()}});
  std::vector<std::int64_t> numbers(kernel.conditions_and_times.result_count());
  kernel.conditions_and_times.evaluate(sizes, numbers);
  for (std::size_t variant = 0; variant < kernel.variants.size(); ++variant) {
    if (numbers[variant] != 0) {
      choice.candidates.push_back(kernel.variants[variant].get());
    }
  }
  numbers.erase(numbers.begin(), numbers.begin() + std::ssize(kernel.variants));
  choice.estimated_times = std::move(numbers);
  if (known.size() < most_known_choices) {
    known.push_back(&choice);
  }
  return choice;
}

void Executable::Lister::choose_variants(Variants policy) {
  // With each kernel's fallback at hand, no later call has to wait.
  std::vector<Variant*> missing;
  compiles_in_background_ = policy == Variants::background;
  if (compiles_in_background_) {
    std::ranges::copy_if(
        executable_.fallbacks_, std::back_inserter(missing),
        [](const Variant* variant) { return variant->state() != Variant::State::ready; });
  }

  // A call that waits at all gets the best there is, unless that is slow to compile.
  std::vector<Variant*> wanted = try_to_choose(compiles_in_background_ && missing.empty());
  const bool lacks_fallbacks = !missing.empty();
  if (lacks_fallbacks) {
    std::erase_if(wanted, std::mem_fn(&Variant::is_slow_to_compile));
  }
  missing.insert(missing.begin(), wanted.begin(), wanted.end());
  if (!missing.empty() && !plan_.is_built) {
    jit::counters().compile_waits.add();
  }
  if (lacks_fallbacks) {
    warm_up_libraries(missing);
  }
  for (; !missing.empty(); missing = try_to_choose(false)) {
    build_all(missing);
  }

  // These start last, since some compilers take one kernel at a time.
  for (Variant* variant : postponed_) {
    variant->request(jit::Priority::background);
  }
  std::erase_if(tasks_, [](const Task& task) { return task.is_left_out; });
}

void Executable::Lister::warm_up_libraries(std::vector<Variant*> missing) const {
  std::set<device::Library*> libraries;
  for (const Choice& choice : choices_) {
    const auto calls = std::ranges::find_if(choice.candidates, &Variant::library);
    if (choice.is_made && calls != choice.candidates.end() &&
        std::all_of(choice.candidates.begin(), calls, std::mem_fn(&Variant::is_slow_to_compile))) {
      libraries.insert((*calls)->library());
    }
  }
  if (libraries.empty()) {
    return;
  }

  std::ranges::stable_partition(missing, &Variant::is_slow_to_compile);
  std::ranges::for_each(missing, [](Variant* variant) { variant->request(jit::Priority::urgent); });
  std::ranges::for_each(libraries, &device::Library::warm_up);
}

std::vector<Variant*> Executable::Lister::try_to_choose(bool may_fall_back) {
  list_.is_provisional = false;
  postponed_.clear();
  for (Choice& choice : choices_) {
    choice.is_made = false;
  }

  std::vector<Variant*> missing;
  std::size_t next_step = 0;
  for (Task& task : tasks_) {
    task.is_left_out = task.step < next_step;
    if (task.is_left_out) {
      continue;
    }

    Choice& choice = *task.choice;
    if (!std::exchange(choice.is_made, true)) {
      choose(choice, may_fall_back);
      if (choice.chosen != nullptr && choice.chosen->state() != Variant::State::ready &&
          std::ranges::count(missing, choice.chosen) == 0) {
        missing.push_back(choice.chosen);
      }
    }
    task.is_left_out = choice.chosen == nullptr;
    if (!task.is_left_out) {
      next_step = task.step + 1 + choice.step->replaces;
    }
  }
  return missing;
}

Variant* Executable::Lister::best_at_hand(const Choice& choice) {
  const auto& variants = choice.kernel->variants;
  const auto ready = std::ranges::find(choice.candidates, Variant::State::ready, &Variant::state);
  Variant* found = ready != choice.candidates.end() ? *ready : nullptr;

  const auto best =
      std::ranges::find(variants, choice.candidates[0], &std::shared_ptr<Variant>::get);
  const std::int64_t best_time = choice.estimated_times[best - variants.begin()];
  std::int64_t least = best_time > 0 ? best_time + tolerable_delay : 0;
  for (std::size_t i = 0; i < variants.size(); ++i) {
    const std::int64_t time = choice.estimated_times[i];
    if (time > 0 && time < least && variants[i]->state() == Variant::State::ready) {
      least = time;
      found = variants[i].get();
    }
  }
  return found;
}

/// Only a shortcut may end up with no variant.
Variant* Executable::Lister::best_candidate(Choice& choice, bool may_fall_back) {
  using enum Variant::State;
  std::vector<Variant*>& candidates = choice.candidates;
  const bool is_shortcut = choice.step->replaces != 0;
  std::erase_if(candidates, [](const Variant* variant) { return variant->state() == unfit; });
  if (candidates.empty() && !is_shortcut) {
    fail(ErrorKind::unsupported,
         "every variant of a kernel needs more threads in a block than {} has registers for",
         executable_.context_.device().name());
  }

  Variant* const best = candidates.empty() ? nullptr : candidates[0];
  if (best == nullptr || best->state() == ready || best->state() == failed) {
    return best;
  }

  Variant* const at_hand = best_at_hand(choice);
  const bool has_substitute = at_hand != nullptr || is_shortcut;
  if (may_fall_back || (compiles_in_background_ && best->is_slow_to_compile() && has_substitute)) {
    postponed_.push_back(best);
    list_.is_provisional = true;
    return has_substitute ? at_hand : best;
  }
  return best;
}

void Executable::Lister::choose(Choice& choice, bool may_fall_back) {
  const auto is_declined = [&] {
    return choice.chosen != nullptr && choice.chosen->state() == Variant::State::ready &&
           !prepare_commands(choice);
  };
  choice.chosen = best_candidate(choice, may_fall_back);
  while (is_declined()) {
    // The others that call the library would ask the same of it.
    std::erase_if(choice.candidates, [&](const Variant* variant) {
      return variant->library() == choice.chosen->library();
    });
    choice.chosen = best_candidate(choice, may_fall_back);
  }
}

void Executable::Lister::list_commands() {
  std::vector<const Task*> last_use(plan_.buffers.size());
  for (const Task& task : tasks_) {
    for (const plan::BufferId id : plan_.steps[task.step].buffers) {
      last_use[shared_[id]] = &task;
    }
  }

  list_.commands.reserve(tasks_.size());
  list_.steps.reserve(tasks_.size());
  std::vector<Location> buffers;
  for (const Task& task : tasks_) {
    const std::span ids = plan_.steps[task.step].buffers;
    const Choice& choice = *task.choice;
    write_over_dying(task, last_use);
    locate_buffers(ids, choice, buffers);

    const std::size_t before = list_.commands.size();
    const std::span kept = add_commands(choice, task.is_copy, buffers);
    if (list_.commands.size() > before) {
      list_.steps.push_back({task.step, list_.commands.size(), choice.position, kept});
    }

    for (const plan::BufferId id : ids) {
      if (auto& offset = offsets_[shared_[id]]; offset && last_use[shared_[id]] == &task) {
        arena_.release(*std::exchange(offset, std::nullopt));
      }
    }
  }
  list_.workspace_bytes = arena_.size();
}

/// A new temporary takes the place of one that nothing reads later, where the kernel allows it.
void Executable::Lister::write_over_dying(const Task& task, std::span<const Task*> last_use) {
  const plan::Step& step = plan_.steps[task.step];
  // A compiler may find that one result ignores the old values, and store it before they are read
  // for another.
  const auto is_new = [&](plan::BufferId id) {
    const Kind kind = plan_.buffers[shared_[id]].kind;
    return kind == Kind::output || (kind == Kind::temporary && !offsets_[shared_[id]]);
  };
  if (std::ranges::count_if(step.buffers, is_new) != 1) {
    return;
  }

  for (const auto& [first, second] : step.overwritable) {
    const plan::BufferId written = step.buffers[first];
    const plan::BufferId read = step.buffers[second];
    if (plan_.buffers[written].kind == Kind::temporary && !offsets_[written] && offsets_[read] &&
        last_use[read] == &task && numbers_[written] == numbers_[read]) {
      offsets_[written] = offsets_[read];
      // The room is released with its new owner.
      last_use[read] = nullptr;
    }
  }
}

void Executable::Lister::locate_buffers(std::span<const plan::BufferId> ids, const Choice& choice,
                                        std::vector<Location>& buffers) {
  const std::vector<bool>& takes = choice.chosen->loaded().takes;
  buffers.assign(ids.size(), {});
  for (std::size_t i = 0; i < std::min(ids.size(), takes.size()); ++i) {
    if (takes[i]) {
      buffers[i] = locate(shared_[ids[i]]);
      buffers[i].type = plan_.buffers[ids[i]].type;
    }
  }
}

std::size_t Executable::Lister::take_room(std::size_t bytes) {
  constexpr std::size_t small = 64 << 10;
  return arena_.take(listing_.leaves_room && bytes < small ? std::bit_ceil(bytes) : bytes);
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
    offsets_[id] = take_room(numbers_[id]);
  }
  return {.base = workspace_, .offset = *offsets_[id]};
}

template <typename Item>
std::span<const Item> Executable::Lister::keep(const std::vector<Item>& items) {
  Item* const first =
      std::pmr::polymorphic_allocator<Item>(list_.memory.get()).allocate(items.size());
  return {first, std::uninitialized_copy(items.begin(), items.end(), first)};
}

KernelLaunch Executable::Lister::prepare_launch(const plan::Step& step,
                                                const plan::Code::Launch& code,
                                                const device::Function& function,
                                                const std::int64_t*& number) {
  KernelLaunch launch{.code = &code,
                      .function = &function,
                      .shape = {.grid = {*number++, 1, 1},
                                .block = {code.threads, 1, 1},
                                .cluster = {code.cluster, 1, 1},
                                .shared_bytes = code.shared_bytes,
                                .is_dependent_launch = code.is_dependent_launch}};
  std::vector<KernelLaunch::Size> sizes;
  sizes.reserve(code.sizes.size());
  for (const auto& [size, type] : code.sizes) {
    sizes.push_back({*number++, size_of(type)});
  }
  launch.sizes = keep(sizes);

  if (!code.maps.empty()) {
    auto maps = std::make_shared<std::vector<TensorMap<std::int64_t>>>();
    for (const plan::Code::Map& map : code.maps) {
      maps->push_back(map.layout.map([&](const sym::Expr&) { return *number++; }));
    }
    launch.maps = std::move(maps);
  }

  if (code.rule) {
    const device::Target& target = executable_.context_.device().target();
    std::vector<DType> types;
    std::ranges::transform(step.buffers, std::back_inserter(types),
                           [&](plan::BufferId id) { return plan_.buffers[id].type; });
    check_types(code, types, function, target);
    launch.shape = shape_by_rule(code, {number, code.rule->numbers.size()}, function, target);
    number += code.rule->numbers.size();
  }
  return launch;
}

bool Executable::Lister::prepare_commands(Choice& choice) {
  if (choice.prepared == choice.chosen) {
    return true;
  }
  choice.prepared = nullptr;
  choice.commands.clear();

  const Loaded& variant = choice.chosen->loaded();
  std::vector<std::int64_t> numbers(variant.numbers.result_count());
  variant.numbers.evaluate(choice.sizes, numbers);
  const std::int64_t* number = numbers.data() + variant.code.scratch_bytes.size();
  choice.scratch_bytes.assign(std::as_const(numbers).data(), number);

  auto function = variant.functions.begin();
  for (const auto& command : variant.code.commands) {
    if (const auto* launch = std::get_if<plan::Code::Launch>(&command)) {
      choice.commands.emplace_back(prepare_launch(*choice.step, *launch, **function++, number));
      continue;
    }

    const auto& code = std::get<plan::Code::Call>(command);
    const std::int64_t* const first = number;
    const auto operation = code.operation.map([&](const sym::Expr&) { return *number++; });
    LibraryCall call{&code, choice.chosen->library()->prepare(operation),
                     keep(std::vector(first, number))};
    if (!call.prepared) {
      return false;
    }
    choice.commands.emplace_back(std::move(call));
  }

  const auto& variants = choice.kernel->variants;
  choice.position =
      std::ranges::find(variants, choice.chosen, &std::shared_ptr<Variant>::get) - variants.begin();
  choice.prepared = choice.chosen;
  return true;
}

std::span<const Location> Executable::Lister::pick(std::span<const Location> all,
                                                   std::span<const int> positions) {
  // Most commands take the first few, in order.
  int next = 0;
  if (std::ranges::all_of(positions, [&](int position) { return position == next++; })) {
    return all.first(positions.size());
  }

  Location* const picked =
      std::pmr::polymorphic_allocator<Location>(list_.memory.get()).allocate(positions.size());
  for (std::size_t i = 0; i < positions.size(); ++i) {
    std::construct_at(picked + i, all[positions[i]]);
  }
  return {picked, positions.size()};
}

std::span<const Location> Executable::Lister::add_commands(const Choice& choice, bool is_copy,
                                                           std::vector<Location>& buffers) {
  if (plan_.kernels[choice.step->kernel].checks_indices) {
    buffers.push_back({.base = workspace_ + 1});
    list_.needs_status = true;
  }
  for (const std::size_t bytes : choice.scratch_bytes) {
    buffers.push_back({.base = workspace_, .offset = take_room(bytes)});
  }

  const std::span kept = keep(buffers);
  for (const Command& command : choice.commands) {
    match(
        command,
        [&](KernelLaunch launch) {
          launch.buffers = pick(kept, launch.code->buffers);
          launch.is_copy = is_copy;
          if (launch.maps) {
            std::vector<Location> mapped;
            std::ranges::transform(launch.code->maps, std::back_inserter(mapped),
                                   [&](const plan::Code::Map& map) { return kept[map.buffer]; });
            launch.mapped = keep(mapped);
          }
          if (launch.shape.grid[0] > 0) {
            list_.commands.emplace_back(std::move(launch));
          }
        },
        [&](LibraryCall call) {
          call.buffers = pick(kept, call.code->buffers);
          list_.commands.emplace_back(std::move(call));
        });
  }

  for (const Location& scratch : kept.last(choice.scratch_bytes.size())) {
    arena_.release(scratch.offset);
  }
  return kept;
}

}  // namespace braze::runtime
