// Describing a launch, and ordering it with the streams of its tensors.
#include <algorithm>

#include "api/jit/access.h"
#include "base/error.h"
#include "base/small_buffer.h"

namespace braze {
namespace {

jit::Triple triple(const Dim3& extents) {
  return {extents.x, extents.y, extents.z};
}

Dim3 checked(const char* what, Dim3 extents, std::int64_t least = 1) {
  jit::check_extents(what, triple(extents), least);
  return extents;
}

/// The arguments' streams other than this one, each once.
std::vector<Stream> other_streams(const Stream& stream, std::span<const Argument> arguments) {
  std::vector<Stream> others;
  for (const Argument& argument : arguments) {
    if (argument.tensor() != nullptr) {
      const Stream& own = Access::state(*argument.tensor()).stream;
      if (own != stream && std::ranges::count(others, own) == 0) {
        others.push_back(own);
      }
    }
  }
  return others;
}

}  // namespace

Launch elements(std::int64_t x, std::int64_t y, std::int64_t z) {
  return Access::launch(Access::LaunchKind::elements, checked("the work", {x, y, z}, 0));
}

Launch grid_stride(std::int64_t x, std::int64_t y, std::int64_t z) {
  return Access::launch(Access::LaunchKind::grid_stride, checked("the work", {x, y, z}, 0));
}

Launch grid(Dim3 blocks, Dim3 threads) {
  return Access::launch(Access::LaunchKind::grid, checked("the grid", blocks)).block(threads);
}

Launch Launch::block(Dim3 threads) const {
  Launch changed = *this;
  changed.block_ = checked("the block", threads);
  return changed;
}

Launch Launch::per_thread(Dim3 elements) const {
  Launch changed = *this;
  changed.per_thread_ = checked("the work per thread", elements);
  return changed;
}

Launch Launch::cluster(Dim3 blocks) const {
  Launch changed = *this;
  changed.cluster_ = checked("the cluster", blocks);
  return changed;
}

Launch Launch::shared_bytes(std::int64_t bytes) const {
  if (bytes < 0) {
    fail_argument("the dynamic shared memory is {} bytes, but cannot be negative", bytes);
  }
  Launch changed = *this;
  changed.shared_bytes_ = bytes;
  return changed;
}

Launch Launch::on(const Stream& stream) const {
  Launch changed = *this;
  changed.stream_ = stream;
  return changed;
}

jit::Work Access::work(const Launch& launch) {
  return {.coverage = launch.kind_ == LaunchKind::elements      ? jit::Coverage::elements
                      : launch.kind_ == LaunchKind::grid_stride ? jit::Coverage::grid_stride
                                                                : jit::Coverage::grid,
          .extents = triple(launch.extents_),
          .block = launch.block_ ? std::optional(triple(*launch.block_)) : std::nullopt,
          .per_thread = triple(launch.per_thread_),
          .cluster = triple(launch.cluster_),
          .shared_bytes = launch.shared_bytes_};
}

void unwrap_arguments(const Kernel& kernel, std::span<const Argument> arguments,
                      std::span<jit::Argument> unwrapped) {
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const Argument& argument = arguments[index];
    const Tensor* tensor = argument.tensor();
    if (tensor != nullptr && tensor->device() != kernel.device()) {
      fail_argument("argument {} of {} is on {}, but the kernel is on {}", index + 1, kernel.name(),
                    tensor->device().name(), kernel.device().name());
    }
    unwrapped[index] = {
        tensor != nullptr ? &Access::state(*tensor) : nullptr, argument.value(), argument.size(),
        argument.type(),
        argument.mapped() != nullptr ? &Access::state(*argument.mapped()) : nullptr};
  }
  Access::state(kernel).check(unwrapped);
}

Stream launch_stream(const Device& device, const Launch& how, std::span<const Argument> arguments) {
  if (const std::optional<Stream>& stream = Access::stream(how)) {
    if (stream->device() != device) {
      fail_argument("cannot launch a kernel of {} on a stream of {}", device.name(),
                    stream->device().name());
    }
    return *stream;
  }
  const auto first = std::ranges::find_if(arguments, &Argument::tensor);
  return first != arguments.end() ? first->tensor()->stream() : device.default_stream();
}

void Kernel::launch_with(const Launch& how, std::span<const Argument> arguments) const {
  SmallBuffer<jit::Argument, jit::usual_arguments> unwrapped(arguments.size());
  unwrap_arguments(*this, arguments, unwrapped.span());

  const Stream stream = launch_stream(device(), how, arguments);
  const std::vector<Stream> others = other_streams(stream, arguments);
  for (const Stream& other : others) {
    order_after(stream, other);
  }
  state_->launch(Access::stream(stream), Access::work(how), unwrapped.span());
  for (const Stream& other : others) {
    order_after(other, stream);
  }
}

Configuration Kernel::configuration(const Launch& how) const {
  const auto [grid, block, cluster, shared_bytes, is_dependent_launch] =
      state_->shape_of(Access::work(how));
  const device::Target& target = state_->context().device().target();
  const std::int64_t threads = block[0] * block[1] * block[2];
  const std::int64_t resident =
      jit::resident_blocks(target, state_->facts(), threads, shared_bytes);
  return {.grid = {grid[0], grid[1], grid[2]},
          .block = {block[0], block[1], block[2]},
          .occupancy = static_cast<double>(resident * threads) / target.max_unit_threads};
}

const std::string& Kernel::name() const {
  return state_->name();
}

Device Kernel::device() const {
  return Access::device(state_->context());
}

Resources Kernel::resources() const {
  const device::FunctionFacts& facts = state_->facts();
  return {.registers = facts.registers,
          .local_bytes = facts.local_bytes,
          .shared_bytes = facts.shared_bytes,
          .max_block_threads = facts.max_block_threads};
}

const std::string& Kernel::log() const {
  return state_->log();
}

}  // namespace braze
