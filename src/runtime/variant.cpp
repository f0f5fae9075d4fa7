#include "runtime/variant.h"

#include <algorithm>

#include "runtime/hand_written.h"

namespace braze::runtime {

namespace {

void note_taken(std::vector<bool>& takes, const std::vector<int>& positions) {
  for (const std::size_t position : positions) {
    takes.resize(std::max(takes.size(), position + 1));
    takes[position] = true;
  }
}

}  // namespace

Variant::Variant(jit::Context& context, std::vector<sym::Expr> sizes, const plan::Variant& planned,
                 std::function<std::optional<plan::Code>()> write)
    : context_(context),
      sizes_(std::move(sizes)),
      library_(planned.library.empty() ? nullptr : context.library(planned.library)),
      is_slow_to_compile_(planned.is_slow_to_compile),
      write_(std::move(write)),
      state_(planned.library.empty() || library_ != nullptr ? State::absent : State::unfit) {}

void Variant::request(jit::Priority priority) {
  State seen = State::absent;
  const bool is_new = state_.compare_exchange_strong(seen, State::queued);
  if (is_new || (seen == State::queued && priority == jit::Priority::urgent)) {
    context_.queue().submit(
        [weak = weak_from_this()] {
          if (const auto variant = weak.lock()) {
            variant->build();
          }
        },
        priority);
  }
}

void Variant::build() {
  const std::lock_guard lock(building_);
  if (state() == State::ready || state() == State::unfit) {
    return;
  }
  try {
    state_ = load();
  } catch (...) {
    state_ = State::failed;
    throw;
  }
}

bool Variant::load_launch(const plan::Code::Launch& launch, Loaded& loaded,
                          std::vector<sym::Expr>& numbers) {
  const device::Function& function = *loaded.functions.emplace_back(
      context_.function(launch.source, launch.entry, launch.binary.get()));
  // Its registers may leave a kernel fewer threads than the device has for others.
  if (const int limit = function.facts().max_block_threads;
      !launch.rule && limit > 0 && limit < launch.threads) {
    return false;
  }

  note_taken(loaded.takes, launch.buffers);
  numbers.push_back(launch.blocks);
  for (const auto& [size, type] : launch.sizes) {
    numbers.push_back(size);
  }
  for (const auto& [buffer, layout] : launch.maps) {
    note_taken(loaded.takes, {buffer});
    layout.map([&](const sym::Expr& size) { return numbers.emplace_back(size); });
  }
  if (launch.rule) {
    check_parameters(launch, function, context_.device().target());
    numbers.insert(numbers.end(), launch.rule->numbers.begin(), launch.rule->numbers.end());
  }
  return true;
}

Variant::State Variant::load() {
  std::optional<plan::Code> code = write_();
  if (!code) {
    return State::unfit;
  }

  Loaded loaded{std::move(*code)};
  std::vector<sym::Expr> numbers = loaded.code.scratch_bytes;
  for (const auto& command : loaded.code.commands) {
    if (const auto* call = std::get_if<plan::Code::Call>(&command)) {
      note_taken(loaded.takes, call->buffers);
      call->operation.map([&](const sym::Expr& size) { return numbers.emplace_back(size); });
    } else if (!load_launch(std::get<plan::Code::Launch>(command), loaded, numbers)) {
      return State::unfit;
    }
  }
  loaded.numbers = sym::Tape(sizes_, numbers);
  loaded_ = std::move(loaded);
  return State::ready;
}

void build_all(std::span<Variant* const> variants) {
  // The queue's threads start at one end, and this one at the other.
  for (std::size_t i = variants.size(); i-- > 1;) {
    variants[i]->request(jit::Priority::urgent);
  }
  for (Variant* variant : variants) {
    variant->build();
  }
}

}  // namespace braze::runtime
