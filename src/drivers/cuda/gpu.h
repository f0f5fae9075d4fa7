// One GPU's primary context, which the CUDA runtime, and so PyTorch, uses too.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "device/device.h"
#include "drivers/cuda/cuda_api.h"

namespace braze::cuda {

class Gpu {
 public:
  /// Makes no context yet: listing devices should not take memory on each.
  Gpu(std::shared_ptr<const CudaApi> api, int index);

  const CudaApi& api() const { return *api_; }
  /// "cuda:0".
  const std::string& name() const { return name_; }
  std::string model() const;
  int attribute(int which) const;

  /// Throws unless the result is success. `action` completes "cannot ...".
  void check(Result result, std::string_view action) const {
    if (result != success) {
      report(result, action);
    }
  }

  /// Makes the context this thread's. If the thread had another, it gets that back afterwards.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    const CudaApi& api_;
    ContextHandle displaced_ = nullptr;
  };

  /// Also allows the calls, such as allocating, that would otherwise spoil a graph capture.
  class OutsideCapture {
   public:
    explicit OutsideCapture(const Gpu& gpu);
    OutsideCapture(const OutsideCapture&) = delete;
    OutsideCapture& operator=(const OutsideCapture&) = delete;
    ~OutsideCapture();

   private:
    const CudaApi& api_;
    Current current_;
    int mode_ = capture_mode_relaxed;
  };

  /// For destructors. In a forked child, or once the driver has shut down, nothing is left to free.
  template <typename Release>
  void release(Release action) const noexcept {
    try {
      const OutsideCapture current(*this);
      action();
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
  }

 private:
  [[noreturn]] void report(Result result, std::string_view action) const;
  ContextHandle context() const;

  std::shared_ptr<const CudaApi> api_;
  std::string name_;
  int handle_ = 0;
  mutable std::atomic<ContextHandle> context_ = nullptr;
};

inline Address address_of(device::Place place) {
  return reinterpret_cast<Address>(place.buffer->address()) + place.offset;
}

}  // namespace braze::cuda
