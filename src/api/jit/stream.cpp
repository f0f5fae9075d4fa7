#include "braze/stream.h"

#include "api/jit/access.h"
#include "base/error.h"

namespace braze {

void Event::wait() const {
  state_->event->wait();
}

double Event::seconds_since(const Event& start) const {
  if (start.state_->device != state_->device) {
    fail_argument("cannot time from an event of {} to one of {}", start.state_->device.name(),
                  state_->device.name());
  }
  start.wait();
  wait();
  return state_->event->seconds_since(*start.state_->event);
}

Device Stream::device() const {
  return Access::device(Access::context(*this));
}

void* Stream::native_handle() const {
  return Access::stream(*this).native_handle();
}

Event Stream::record() const {
  return Access::event(device(), Access::stream(*this).record());
}

void Stream::wait(const Event& event) const {
  const auto& state = Access::state(event);
  if (state.device == device()) {
    Access::stream(*this).wait(*state.event);
  } else {
    event.wait();
  }
}

void Stream::synchronize() const {
  Access::stream(*this).synchronize();
}

void order_after(const Stream& waiter, const Stream& other) {
  if (waiter != other && !Access::stream(waiter).capturing() &&
      !Access::stream(other).capturing()) {
    waiter.wait(other.record());
  }
}

Stream Device::default_stream() const {
  jit::Context& context = Access::context(*this);
  // It lasts as long as the device, so the pointer owns nothing and copying it is free.
  return Access::stream(context, {std::shared_ptr<void>(), &context.device().default_stream()});
}

Stream Device::create_stream() const {
  jit::Context& context = Access::context(*this);
  return Access::stream(context, context.device().create_stream());
}

Stream Device::wrap_stream(void* native_handle) const {
  jit::Context& context = Access::context(*this);
  std::shared_ptr<device::Stream> stream = context.device().wrap_stream(native_handle);
  if (!stream) {
    fail(ErrorKind::unsupported, "{} cannot use a stream that it did not create", name());
  }
  return Access::stream(context, std::move(stream));
}

}  // namespace braze
