#include "runtime/launch_list.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/overloaded.h"
#include "jit/counters.h"
#include "jit/replay.h"

namespace braze::runtime {

static_assert(std::endian::native == std::endian::little, "a narrow size is its low bytes");

namespace {

/// Each buffer is replayed as all that follows its place, which is enough for its strides.
template <typename Locate>
void dump_replay(const device::Device& device, const KernelLaunch& kernel, Locate locate) {
  std::vector<std::string> arguments;
  for (const Location& location : kernel.buffers) {
    const auto [buffer, offset] = locate(location);
    const std::int64_t count = (buffer->size() - offset) / size_of(location.type);
    arguments.push_back(jit::buffer_argument(location.type, {&count, 1}));
    if (!device.target().buffers_have_addresses) {
      arguments.push_back(jit::scalar_argument(Scalar::from_integer(u64, 0)));
    }
  }
  for (std::size_t index = 0; index < kernel.sizes.size(); ++index) {
    const DType type = kernel.code->sizes[index].second;
    arguments.push_back(jit::scalar_argument(Scalar::load(type, &kernel.sizes[index].value)));
  }
  jit::dump_replay(device, kernel.code->source, kernel.code->entry, kernel.shape, arguments);
}

bool is_same(device::Place a, device::Place b) {
  const auto* first = static_cast<const char*>(a.buffer->address());
  const auto* second = static_cast<const char*>(b.buffer->address());
  return first != nullptr ? first + a.offset == second + b.offset
                          : a.buffer == b.buffer && a.offset == b.offset;
}

}  // namespace

std::size_t LaunchList::kernel_count() const {
  return std::ranges::count_if(
      commands, [](const auto& command) { return !std::holds_alternative<Clearing>(command); });
}

void LaunchList::run(device::Device& device, device::Stream& stream,
                     std::span<const device::Place> bases) const {
  const auto place = [&](const Location& location) -> device::Place {
    if (location.constant != nullptr) {
      return {location.constant};
    }
    return {bases[location.base].buffer, bases[location.base].offset + location.offset};
  };

  const bool passes_offsets = !device.target().buffers_have_addresses;
  thread_local std::vector<device::Argument> arguments;
  const auto prepare = [&](const KernelLaunch& kernel) {
    // An offset is passed from where it lies in this vector, which therefore must not move.
    arguments.clear();
    arguments.reserve(2 * kernel.buffers.size() + kernel.sizes.size());
    for (const Location& buffer : kernel.buffers) {
      const device::Place where = place(buffer);
      if (passes_offsets) {
        arguments.push_back({.place = {where.buffer}});
        device::Argument& offset = arguments.emplace_back();
        offset = {{nullptr, where.offset}, &offset.place.offset, sizeof(std::uint64_t)};
      } else {
        arguments.push_back({.place = where});
      }
    }
    for (const KernelLaunch::Size& size : kernel.sizes) {
      arguments.push_back({.value = &size.value, .size = size.bytes});
    }
    if (dumps) {
      dump_replay(device, kernel, place);
    }
    jit::counters().launches.add();
  };

  for (const auto& command : commands) {
    match(
        command,
        [&](const KernelLaunch& kernel) {
          if (!kernel.is_copy || !is_same(place(kernel.buffers[0]), place(kernel.buffers[1]))) {
            prepare(kernel);
            stream.launch(*kernel.function, kernel.shape, arguments);
          }
        },
        [&](const LibraryProduct& call) {
          device::Matmul product = call.product;
          product.a = place(call.a);
          product.b = place(call.b);
          product.c = place(call.c);
          if (call.epilogue) {
            prepare(*call.epilogue);
            product.epilogue = call.epilogue->function;
            product.epilogue_arguments = arguments;
          }
          stream.matmul(product);
        },
        [&](const LibraryConvolution& call) {
          call.plan->run(stream, place(call.y), place(call.x), place(call.weights));
        },
        [&](const Clearing& clearing) { stream.zero(place(clearing.where), clearing.bytes); });
  }
}

void check_status(device::Stream& stream, device::Place status) {
  LaunchList::Status found{};
  stream.download(&found, status, sizeof(found));
  if (found.failed != 0) {
    fail_argument("index {} is out of range for an axis of size {}", found.index, found.limit);
  }
}

}  // namespace braze::runtime
