#include "runtime/dispatcher.h"

#include <algorithm>

#include "base/error.h"

namespace braze::runtime {
namespace {

// Past these, the oldest is dropped. It can be made again.
constexpr std::size_t most_plans = 64;
constexpr std::size_t most_lists = 256;
/// A list is also dropped if so many new ones come before its key recurs. A model's list takes
/// about 100 KB, so calls at ever new sizes would otherwise pile up tens of megabytes.
constexpr std::size_t most_new_lists = 16;

void write_key(std::string& key, std::span<const Layout> inputs, std::span<const int> alignments,
               const Unrolling* unrolling) {
  const auto append = [&](auto numbers) {
    key.push_back(static_cast<char>(numbers.size()));
    key.append(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
  };

  key.clear();
  append(alignments);
  for (const Layout& input : inputs) {
    key.push_back(static_cast<char>(input.type));
    append(input.shape);
    append(input.strides);
    append(input.values);
  }
  if (unrolling != nullptr) {
    append(std::span(&unrolling->steps, 1));
    append(std::span(unrolling->ports));
  }
}

Listing listing_of(const Options& options, device::Device& device) {
  const Recorded recorded = device.recorder() == nullptr || options.replay == false
                                ? Recorded::nothing
                            : options.replay ? Recorded::everything
                                             : Recorded::kernels;
  // A limit is on what the temporaries need, so it leaves no room.
  return {options.variants, options.tune, recorded,
          recorded != Recorded::nothing && options.workspace_limit == 0};
}

}  // namespace

Dispatcher::Dispatcher(plan::Signature signature, Planner planner, jit::Context& context,
                       const Dispatcher* sibling, const Options& settings)
    : binder_(std::move(signature)),
      planner_(std::move(planner)),
      context_(context),
      listing_(sibling != nullptr ? sibling->listing_ : listing_of(settings, context.device())),
      constants_(sibling != nullptr ? sibling->constants_ : std::make_shared<Constants>(context)) {}

void Dispatcher::adopt(plan::Compiled compiled) {
  const std::lock_guard lock(planning_);
  add(std::move(compiled));
}

std::vector<plan::Compiled> Dispatcher::plans() {
  const std::lock_guard lock(planning_);
  std::vector<plan::Compiled> plans;
  for (const auto& executable : executables_) {
    plans.push_back(executable->compiled());
  }
  return plans;
}

std::vector<std::shared_ptr<const Executable>> Dispatcher::executables() {
  const std::lock_guard lock(planning_);
  return executables_;
}

std::shared_ptr<const LaunchList> Dispatcher::launches_for(std::span<const Layout> inputs,
                                                           std::span<const int> alignments,
                                                           bool settled,
                                                           const Unrolling* unrolling) {
  thread_local std::string key;
  write_key(key, inputs, alignments, unrolling);
  {
    const std::lock_guard lock(remembering_);
    if (const auto found = lists_.find(key); found != lists_.end()) {
      found->second.has_recurred = true;
      if (found->second.list) {
        return found->second.list;
      }
    }
  }

  const std::vector<std::int64_t> values = binder_.bind(inputs);
  // A stream that is being captured allows no timing.
  const bool may_tune = !settled && std::ranges::all_of(inputs, is_dense);
  const Listing listing{settled ? Variants::wait : listing_.variants,
                        may_tune ? listing_.tune : Tune::off, listing_.recorded,
                        listing_.leaves_room};
  auto list = std::make_shared<LaunchList>(
      executable_for(values)->list_launches({values, alignments}, listing));
  if (unrolling != nullptr) {
    unroll(*list, *unrolling);
    list->pieces = cut_into_pieces(*list, listing.recorded);
  }
  if (!list->is_provisional) {
    remember(key, list);
  }
  return list;
}

void Dispatcher::remember(const std::string& key, const std::shared_ptr<const LaunchList>& list) {
  // These are freed after the lock is.
  Lists::node_type oldest;
  std::shared_ptr<const LaunchList> unused;
  const std::lock_guard lock(remembering_);
  const auto [entry, is_new] = lists_.try_emplace(key);
  if (!entry->second.list) {
    entry->second.list = list;
  }
  if (!is_new) {
    return;
  }

  keys_.push_back(key);
  if (keys_.size() > most_new_lists) {
    if (Known& known = lists_.at(keys_[keys_.size() - 1 - most_new_lists]); !known.has_recurred) {
      unused = std::move(known.list);
    }
  }
  if (keys_.size() > most_lists) {
    oldest = lists_.extract(keys_.front());
    keys_.pop_front();
  }
}

std::shared_ptr<const Executable> Dispatcher::executable_for(std::span<const std::int64_t> values) {
  const std::lock_guard lock(planning_);
  for (const auto& executable : executables_) {
    if (executable->serves(values)) {
      return executable;
    }
  }

  auto executable = add(planner_(binder_.substitution(values)));
  if (!executable->serves(values)) {
    fail_internal("a plan does not serve the call that it was made for");
  }
  return executable;
}

std::shared_ptr<const Executable> Dispatcher::add(plan::Compiled compiled) {
  auto executable =
      std::make_shared<const Executable>(std::move(compiled), binder_, context_, *constants_);
  if (listing_.variants == Variants::ahead) {
    executable->build_ahead();
  }
  if (executables_.size() == most_plans) {
    executables_.erase(executables_.begin());
  }
  return executables_.emplace_back(std::move(executable));
}

}  // namespace braze::runtime
