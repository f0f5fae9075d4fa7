#include "runtime/variant.h"

#include "runtime/hand_written.h"

namespace braze::runtime {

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

Variant::State Variant::load() {
  std::optional<plan::Code> code = write_();
  if (!code) {
    return State::unfit;
  }

  std::vector<std::shared_ptr<device::Function>> functions;
  std::vector<sym::Expr> numbers = code->scratch_bytes;
  for (const plan::Code::Launch& launch : code->launches) {
    functions.push_back(context_.function(launch.source, launch.entry, launch.binary.get()));
    // Its registers may leave a kernel fewer threads than the device has for others.
    if (const int limit = functions.back()->facts().max_block_threads;
        !launch.rule && limit > 0 && limit < launch.threads) {
      return State::unfit;
    }
    numbers.push_back(launch.blocks);
    for (const auto& [size, type] : launch.sizes) {
      numbers.push_back(size);
    }
    if (launch.rule) {
      check_parameters(launch, *functions.back(), context_.device().target());
      numbers.insert(numbers.end(), launch.rule->numbers.begin(), launch.rule->numbers.end());
    }
  }
  loaded_ = {std::move(*code), std::move(functions), sym::Tape(sizes_, numbers)};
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
