// What the C API's handles hold, and how errors cross into C.
#pragma once

#include <span>

#include "api/jit/access.h"
#include "base/error.h"
#include "braze/braze.h"

// A braze_device is a jit::Context under another name.

struct braze_stream {
  braze::Stream value;
};

struct braze_event {
  braze::Event value;
};

struct braze_tensor {
  braze::Tensor value;
};

struct braze_tensor_map {
  braze::MappedTensor value;
};

struct braze_kernel {
  braze::Kernel value;
};

namespace braze::c {

/// Keeps the message of the exception in flight for braze_last_error, and returns its status.
braze_status record_failure() noexcept;

template <typename Action>
braze_status guarded(Action action) noexcept {
  try {
    action();
    return BRAZE_OK;
  } catch (...) {
    return record_failure();
  }
}

template <typename T>
T* required(T* pointer, const char* what) {
  if (pointer == nullptr) {
    fail_argument("{} is NULL", what);
  }
  return pointer;
}

template <typename T>
std::span<T> array(T* first, std::size_t count, const char* what) {
  return {count > 0 ? required(first, what) : first, count};
}

/// Sets `*result` to a new handle on what `make` returns.
template <typename Handle, typename Make>
braze_status create(Handle** result, Make make) noexcept {
  return guarded([&] {
    required(result, "the place for the result");
    *result = new Handle{make()};  // NOLINT(bugprone-unhandled-exception-at-new)
  });
}

DType dtype_from(braze_dtype dtype);

/// A null pointer gives the default options.
CompileOptions options_from(const braze_compile_options* given);

inline Device unwrap(const braze_device* device) {
  auto* context = reinterpret_cast<jit::Context*>(const_cast<braze_device*>(device));
  return Access::device(*required(context, "the device"));
}

inline const Event& unwrap(const braze_event* event) {
  return required(event, "the event")->value;
}

inline const Tensor& unwrap(const braze_tensor* tensor) {
  return required(tensor, "the tensor")->value;
}

inline const Kernel& unwrap(const braze_kernel* kernel) {
  return required(kernel, "the kernel")->value;
}

}  // namespace braze::c
