// From the public classes to the OpenCL driver's own.
#pragma once

#include "api/jit/access.h"
#include "base/error.h"
#include "drivers/opencl/accelerator.h"

namespace braze::opencl {

inline Accelerator& accelerator_of(const Device& device) {
  auto* accelerator = dynamic_cast<Accelerator*>(&Access::context(device).device());
  if (accelerator == nullptr) {
    fail_argument("{} is not an OpenCL device", device.name());
  }
  return *accelerator;
}

inline Queue& queue_of(const Stream& stream) {
  accelerator_of(stream.device());
  return static_cast<Queue&>(Access::stream(stream));
}

}  // namespace braze::opencl
