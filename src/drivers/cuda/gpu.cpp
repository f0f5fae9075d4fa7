#include "drivers/cuda/gpu.h"

#include <array>

#include "base/error.h"

namespace braze::cuda {

Gpu::Gpu(std::shared_ptr<const CudaApi> api, int index)
    : api_(std::move(api)), name_(braze::format("cuda:{}", index)) {
  api_->check_not_forked();
  check(api_->device_get(&handle_, index), "open the device");
}

std::string Gpu::model() const {
  std::array<char, 256> text{};
  check(api_->device_get_name(text.data(), text.size() - 1, handle_), "read the device's name");
  return text.data();
}

int Gpu::attribute(int which) const {
  int value = 0;
  check(api_->device_get_attribute(&value, which, handle_), "read the device's limits");
  return value;
}

void Gpu::report(Result result, std::string_view action) const {
  fail(result == error_out_of_memory ? ErrorKind::out_of_memory : ErrorKind::device,
       "{}: cannot {}: {}", name_, action, api_->explain(result));
}

ContextHandle Gpu::context() const {
  ContextHandle context = context_;
  if (context == nullptr) {
    // Threads that race here get the same context, and it is never released.
    check(api_->primary_context_retain(&context, handle_), "create a context");
    context_ = context;
  }
  return context;
}

Gpu::Current::Current(const Gpu& gpu) : api_(gpu.api()) {
  api_.check_not_forked();
  ContextHandle current = nullptr;
  gpu.check(api_.context_get_current(&current), "read the thread's context");
  if (ContextHandle wanted = gpu.context(); wanted != current) {
    gpu.check(api_.context_set_current(wanted), "bind the context");
    displaced_ = current;
  }
}

Gpu::Current::~Current() {
  if (displaced_ != nullptr) {
    api_.context_set_current(displaced_);
  }
}

Gpu::OutsideCapture::OutsideCapture(const Gpu& gpu) : api_(gpu.api()), current_(gpu) {
  gpu.check(api_.exchange_capture_mode(&mode_), "set the capture mode");
}

Gpu::OutsideCapture::~OutsideCapture() {
  api_.exchange_capture_mode(&mode_);
}

}  // namespace braze::cuda
