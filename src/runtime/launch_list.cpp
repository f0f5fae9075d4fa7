#include "runtime/launch_list.h"

#include <bit>

#include "base/error.h"
#include "base/overloaded.h"
#include "jit/counters.h"
#include "jit/reproducer.h"
#include "runtime/index_errors.h"

namespace braze::runtime {

static_assert(std::endian::native == std::endian::little, "a narrow size is its low bytes");

void LaunchList::run(device::Device& device, device::Stream& stream,
                     std::span<const device::BufferRef> bases) const {
  Launcher(*this, device, bases).queue(commands, stream);
}

device::BufferRef Launcher::place(const Location& location) const {
  if (location.constant != nullptr) {
    return {location.constant};
  }
  return {bases_[location.base].buffer, bases_[location.base].offset + location.offset};
}

bool Launcher::is_needed(const KernelLaunch& kernel) const {
  if (!kernel.is_copy) {
    return true;
  }
  const device::BufferRef a = place(kernel.buffers[0]);
  const device::BufferRef b = place(kernel.buffers[1]);
  const auto* first = static_cast<const char*>(a.buffer->address());
  const auto* second = static_cast<const char*>(b.buffer->address());
  return first != nullptr ? first + a.offset != second + b.offset
                          : a.buffer != b.buffer || a.offset != b.offset;
}

std::span<const device::Argument> Launcher::arguments_of(const KernelLaunch& kernel) const {
  // An offset is passed from where it lies in this vector, which therefore must not move.
  thread_local std::vector<device::Argument> arguments;
  arguments.clear();
  arguments.reserve(2 * kernel.buffers.size() + kernel.mapped.size() + kernel.sizes.size());

  const bool passes_offsets = !device_.target().buffers_have_addresses;
  for (const Location& buffer : kernel.buffers) {
    const device::BufferRef where = place(buffer);
    if (passes_offsets) {
      arguments.push_back({.place = {where.buffer}});
      device::Argument& offset = arguments.emplace_back();
      offset = {{nullptr, where.offset}, &offset.place.offset, sizeof(std::uint64_t)};
    } else {
      arguments.push_back({.place = where});
    }
  }
  for (std::size_t index = 0; index < kernel.mapped.size(); ++index) {
    arguments.push_back({.place = place(kernel.mapped[index]), .map = &(*kernel.maps)[index]});
  }
  for (const KernelLaunch::Size& size : kernel.sizes) {
    arguments.push_back({.value = &size.value, .size = size.bytes});
  }
  return arguments;
}

void Launcher::queue(std::span<const Command> commands, device::Stream& stream) const {
  for (const Command& command : commands) {
    match(
        command,
        [&](const KernelLaunch& kernel) {
          if (is_needed(kernel)) {
            note_launch(kernel);
            stream.launch(*kernel.function, kernel.shape, arguments_of(kernel));
          }
        },
        [&](const LibraryCall& call) { run(call, stream); });
  }
}

void Launcher::run(const LibraryCall& call, device::Stream& stream) const {
  constexpr std::size_t bias = 3;
  device::Library::Operands operands{place(call.buffers[0]), place(call.buffers[1]),
                                     place(call.buffers[2])};
  if (call.buffers.size() > bias) {
    operands.bias = place(call.buffers[bias]);
  }
  call.prepared->run(stream, operands);
}

/// In a dump, each buffer is all that follows its place, which is enough for its strides.
void Launcher::note_launch(const KernelLaunch& kernel) const {
  jit::counters().launches.add();
  if (!dumps_) {
    return;
  }

  std::vector<std::string> arguments;
  for (const Location& location : kernel.buffers) {
    const auto [buffer, offset] = place(location);
    const std::int64_t count = (buffer->size() - offset) / size_of(location.type);
    arguments.push_back(jit::buffer_argument(location.type, {&count, 1}));
    if (!device_.target().buffers_have_addresses) {
      arguments.push_back(jit::scalar_argument(Scalar::from_integer(u64, 0)));
    }
  }
  for (std::size_t index = 0; index < kernel.mapped.size(); ++index) {
    arguments.push_back(jit::map_argument((*kernel.maps)[index]));
  }
  for (std::size_t index = 0; index < kernel.sizes.size(); ++index) {
    const DType type = kernel.code->sizes[index].second;
    arguments.push_back(jit::scalar_argument(Scalar::load(type, &kernel.sizes[index].value)));
  }
  jit::dump_reproducer(device_, kernel.code->source, kernel.code->entry, kernel.shape, arguments);
}

void check_status(device::Stream& stream, device::BufferRef status) {
  LaunchList::Status found{};
  stream.download(&found, status, sizeof(found));
  check_status(found);
}

void check_status(const LaunchList::Status& found) {
  if (found.failed != 0) {
    fail_argument("{}", describe_failure(found));
  }
}

}  // namespace braze::runtime
