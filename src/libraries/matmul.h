// What the libraries of matmuls share.
#pragma once

#include <functional>

#include "device/library.h"

namespace braze::libraries {

/// An operation together with its operands. No size is 0, and any element alignment is allowed.
struct Matmul {
  DType type = f32;
  std::int64_t batch = 1;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  bool a_transposed = false;
  bool b_transposed = false;
  device::BufferRef bias = {};
  device::BufferRef a;
  device::BufferRef b;
  device::BufferRef c;
};

/// It calls `multiply`, or else clears a result that has nothing to add up.
std::shared_ptr<const device::Library::Call> matmul_call(
    const device::Library::Operation& operation,
    std::function<void(const Matmul&, device::Stream&)> multiply);

}  // namespace braze::libraries
