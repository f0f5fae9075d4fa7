#include "runtime/executable.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/index_errors.h"
#include "runtime/lister.h"

namespace braze::runtime {
namespace {

std::vector<std::int64_t> results_of(const sym::Tape& tape, std::span<const std::int64_t> values) {
  std::vector<std::int64_t> results(tape.result_count());
  tape.evaluate(values, results);
  return results;
}

template <typename Items, typename Member>
std::vector<sym::Expr> each(const Items& items, Member member) {
  std::vector<sym::Expr> exprs;
  std::ranges::transform(items, std::back_inserter(exprs), member);
  return exprs;
}

}  // namespace

Executable::Executable(plan::Compiled compiled, const Binder& binder, jit::Context& context,
                       Constants& constants)
    : plan_(std::move(compiled.plan)),
      code_(std::make_shared<const plan::CodeSource>(std::move(compiled.code))),
      note_(std::move(compiled.note)),
      symbols_(binder.symbols()),
      context_(context),
      store_(constants),
      guards_(symbols_, plan_.guards),
      requirements_(symbols_, each(plan_.requirements, &sym::Requirement::condition)) {
  for (int k = 0; k < std::ssize(plan_.kernels); ++k) {
    const plan::Kernel& planned = plan_.kernels[k];
    Kernel& kernel = kernels_.emplace_back();
    std::vector<sym::Expr> numbers = each(planned.variants, &plan::Variant::condition);
    std::ranges::transform(planned.variants, std::back_inserter(numbers),
                           &plan::Variant::estimated_time);
    kernel.conditions_and_times = sym::Tape(planned.sizes, numbers);
    for (int v = 0; v < std::ssize(planned.variants); ++v) {
      kernel.variants.push_back(
          std::make_shared<Variant>(context, planned.sizes, planned.variants[v],
                                    [source = code_, k, v] { return (*source)(k, v); }));
    }
  }
  for (const plan::Step& step : plan_.steps) {
    remember_checks(step.checks);
  }
  record_numbers();
  find_fallbacks();
  place_constants();
  if (plan_.control) {
    control_flow_ =
        std::make_unique<ControlFlow>(*plan_.control, std::move(compiled.routines), symbols_);
  }
}

plan::Compiled Executable::compiled() const {
  return {plan_, *code_,
          control_flow_ ? control_flow_->routines() : std::vector<plan::RoutinePointer>(), note_};
}

void Executable::record_numbers() {
  std::vector<sym::Expr> numbers;
  const auto record = [&](const std::vector<sym::Expr>& more) {
    numbers.insert(numbers.end(), more.begin(), more.end());
  };

  for (const plan::Buffer& buffer : plan_.buffers) {
    numbers.push_back(buffer.count * static_cast<std::int64_t>(size_of(buffer.type)));
  }
  for (const plan::Output& output : plan_.outputs) {
    record(output.shape);
    record({output.length});
  }
  for (const plan::Step& step : plan_.steps) {
    first_numbers_.push_back(numbers.size());
    record({step.needed, step.can_share});
    record(step.sizes);
  }
  if (plan_.control) {
    record(plan_.control->lengths);
  }
  numbers_ = sym::Tape(symbols_, numbers);
}

void Executable::place_constants() {
  const auto kernel_of = [&](const plan::LoadStep& step) {
    const auto* launch = std::get_if<plan::LoadStep::Launch>(&step.work);
    return launch != nullptr ? kernels_[launch->kernel].variants[0].get() : nullptr;
  };
  std::vector<Variant*> kernels;
  std::ranges::transform(plan_.load_steps, std::back_inserter(kernels), kernel_of);
  std::vector<Variant*> needed = kernels;
  std::erase(needed, nullptr);

  // The first call will wait for these, and other cores can compile them while this one loads.
  if (!needed.empty() && options().variants == Variants::background) {
    for (Variant* fallback : fallbacks_) {
      fallback->request(jit::Priority::background);
    }
  }
  build_all(needed);

  const std::scoped_lock lock(store_.mutex);
  store_.share(plan_);
  constants_ = store_.load(plan_, kernels);
  if (std::ranges::count(constants_, nullptr) != std::ssize(constants_)) {
    context_.device().default_stream().synchronize();
  }
}

void Executable::find_fallbacks() {
  std::vector<bool> is_seen(kernels_.size());
  for (const plan::Step& step : plan_.steps) {
    if (step.replaces != 0 || is_seen[step.kernel]) {
      continue;
    }
    is_seen[step.kernel] = true;

    const std::vector<plan::Variant>& planned = plan_.kernels[step.kernel].variants;
    const auto& variants = kernels_[step.kernel].variants;
    std::size_t chosen = 0;
    while (chosen + 1 < planned.size() &&
           (!planned[chosen].is_fallback || variants[chosen]->state() == Variant::State::unfit)) {
      ++chosen;
    }
    fallbacks_.push_back(variants[chosen].get());
  }
}

bool Executable::serves(std::span<const std::int64_t> values) const {
  return std::ranges::count(results_of(guards_, values), 0) == 0;
}

void Executable::check_requirements(std::span<const std::int64_t> values) const {
  const std::vector<std::int64_t> met = results_of(requirements_, values);
  if (const auto broken = std::ranges::find(met, 0); broken != met.end()) {
    sym::Substitution call;
    for (std::size_t symbol = 0; symbol < symbols_.size(); ++symbol) {
      call[symbols_[symbol]] = values[symbol];
    }
    fail_argument("{}", explain(plan_.requirements[broken - met.begin()], call));
  }
}

LaunchList Executable::list_launches(const Sizes& sizes, const Listing& listing) const {
  check_requirements(sizes.values);
  if (control_flow_) {
    LaunchList list{.owner = shared_from_this(),
                    .values = {sizes.values.begin(), sizes.values.end()}};
    for (const std::int64_t length : results_of(numbers_, sizes.values)) {
      list.outputs.push_back({.length = length});
    }
    return list;
  }
  LaunchList list =
      Lister(*this, results_of(numbers_, sizes.values), sizes.alignments, listing).run();
  list.owner = shared_from_this();
  list.pieces = cut_into_pieces(list, listing.recorded);
  return list;
}

void Executable::build_ahead() const {
  std::vector<Variant*> all;
  for (const Kernel& kernel : kernels_) {
    for (const auto& variant : kernel.variants) {
      all.push_back(variant.get());
    }
  }
  build_all(all);
}

}  // namespace braze::runtime
