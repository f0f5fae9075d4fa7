// The inside of the public classes, for the api layers alone.
#pragma once

#include <memory>

#include "base/tensor_map.h"
#include "braze/device.h"
#include "braze/kernel.h"
#include "braze/stream.h"
#include "braze/tensor.h"
#include "device/tensor_view.h"
#include "jit/context.h"
#include "jit/deferred_errors.h"
#include "jit/kernel.h"

namespace braze {

struct Tensor::State : device::TensorView {
  Stream stream;
  /// Rethrown whenever the tensor is read or waited for.
  DeferredErrors deferred_errors;
};

struct MappedTensor::State : TensorMap<std::int64_t> {};

struct Kernel::State : jit::Kernel {
  using jit::Kernel::Kernel;
};

struct Event::State {
  Device device;
  std::unique_ptr<device::Event> event;
};

/// Holds the later work of `waiter` back until the work so far on `other` is done. Does nothing if
/// they are one stream, or if either is being captured, when ordering is up to whoever captures.
void order_after(const Stream& waiter, const Stream& other);

/// Checks them against the kernel, and writes them as the jit layer takes them.
void unwrap_arguments(const Kernel& kernel, std::span<const Argument> arguments,
                      std::span<jit::Argument> unwrapped);

/// The stream that a launch with these arguments goes to.
Stream launch_stream(const Device& device, const Launch& how, std::span<const Argument> arguments);

struct Access {
  static jit::Context& context(const Device& device) {
    return *static_cast<jit::Context*>(device.context_);
  }
  static Device device(jit::Context& context) { return Device(&context); }

  static device::Stream& stream(const Stream& stream) {
    return *static_cast<device::Stream*>(stream.queue_.get());
  }
  static jit::Context& context(const Stream& stream) {
    return *static_cast<jit::Context*>(stream.device_);
  }
  static Stream stream(jit::Context& context, std::shared_ptr<device::Stream> stream) {
    return {&context, std::move(stream)};
  }

  static const Event::State& state(const Event& event) { return *event.state_; }
  static Event event(const Device& device, std::unique_ptr<device::Event> event) {
    return Event(std::make_shared<Event::State>(Event::State{device, std::move(event)}));
  }

  static const Tensor::State& state(const Tensor& tensor) { return *tensor.state_; }
  /// Takes one allocation.
  static Tensor tensor(Tensor::State state) {
    return Tensor(std::make_shared<const Tensor::State>(std::move(state)));
  }

  static const MappedTensor::State& state(const MappedTensor& mapped) { return *mapped.state_; }

  static const Kernel::State& state(const Kernel& kernel) { return *kernel.state_; }
  /// From a source or a binary.
  template <typename Code>
  static Kernel kernel(const Device& device, Code&& code, const std::string& entry) {
    return Kernel(
        std::make_shared<const Kernel::State>(context(device), std::forward<Code>(code), entry));
  }

  using LaunchKind = Launch::Kind;
  static Launch launch(LaunchKind kind, Dim3 extents) { return {kind, extents}; }
  static jit::Work work(const Launch& launch);
  static const std::optional<Stream>& stream(const Launch& launch) { return launch.stream_; }
};

}  // namespace braze
