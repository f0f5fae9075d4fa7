#include "jit/kernel.h"

#include <algorithm>

#include "base/error.h"
#include "base/fork_guard.h"
#include "base/log.h"
#include "base/small_buffer.h"
#include "device/parameter_type.h"
#include "jit/counters.h"
#include "jit/reproducer.h"

namespace braze::jit {
namespace {

Compiled load(device::Device& device, const device::Binary& binary, const std::string& symbol) {
  const ForkGuard guard;
  return {.function = device.load(binary)->function(symbol)};
}

/// A strided tensor is given as a flat one that is as long as its strides need.
std::string reproducer_argument(const Argument& argument) {
  const device::TensorView* tensor = argument.tensor;
  if (tensor == nullptr) {
    return bytes_argument(argument.value, argument.size);
  }
  if (argument.map != nullptr) {
    return map_argument(*argument.map);
  }
  const std::int64_t count = (tensor->buffer->size() - tensor->offset) / size_of(tensor->dtype);
  return buffer_argument(tensor->dtype, tensor->is_dense() ? tensor->shape : Extents{count});
}

}  // namespace

Kernel::Kernel(Context& context, device::Source source, std::string entry)
    : context_(context),
      name_(std::move(entry)),
      source_(std::move(source)),
      compiled_(context.compile(*source_, name_)),
      wants_reproducer_(dumping()) {}

Kernel::Kernel(Context& context, const device::Binary& binary, std::string symbol)
    : context_(context),
      name_(std::move(symbol)),
      compiled_(load(context.device(), binary, name_)) {}

void Kernel::check(std::span<const Argument> arguments) const {
  const auto& sizes = facts_.parameter_sizes;
  if (sizes && sizes->size() != arguments.size()) {
    fail_argument("{} takes {} arguments, but was given {}", name_, sizes->size(),
                  arguments.size());
  }

  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const Argument& argument = arguments[index];
    const bool is_pointer = argument.tensor != nullptr;
    if (!is_pointer && (argument.value == nullptr || argument.size == 0)) {
      fail_argument("argument {} of {} has no value", index + 1, name_);
    }

    const auto [kind, size] = argument.map != nullptr ? std::pair("tensor map", tensor_map_bytes)
                              : is_pointer            ? std::pair("pointer", sizeof(void*))
                                                      : std::pair("value", argument.size);
    if (sizes && (*sizes)[index] != 0 && (*sizes)[index] != size) {
      fail_argument("argument {} of {} is a {} of {} bytes, but the parameter has {}", index + 1,
                    name_, kind, size, (*sizes)[index]);
    }
    if (const auto type = is_pointer ? argument.tensor->dtype : argument.type) {
      device::check_type(name_, facts_, index, {*type, is_pointer});
    }
  }
}

device::LaunchShape Kernel::shape_of(const Work& work) const {
  try {
    return launch_shape(context_.device().target(), facts_, work);
  } catch (const Error& error) {
    fail(error.kind(), "cannot launch {}: {}", name_, error.what());
  }
}

void Kernel::launch(device::Stream& stream, const Work& work,
                    std::span<const Argument> arguments) const {
  if (std::ranges::count(work.extents, 0) > 0) {
    return;
  }

  const device::LaunchShape shape = shape_of(work);
  if (source_ && wants_reproducer_ && wants_reproducer_.exchange(false)) {
    std::vector<std::string> spelled;
    std::ranges::transform(arguments, std::back_inserter(spelled), reproducer_argument);
    dump_reproducer(context_.device(), *source_, name_, shape, spelled);
  }

  SmallBuffer<device::Argument, usual_arguments> passed(arguments.size());
  std::ranges::transform(arguments, passed.span().begin(), [](const Argument& argument) {
    return argument.tensor != nullptr
               ? device::Argument{.place = argument.tensor->place(), .map = argument.map}
               : device::Argument{.value = argument.value, .size = argument.size};
  });
  stream.launch(function(), shape, passed.span());
  counters().launches.add();
}

}  // namespace braze::jit
