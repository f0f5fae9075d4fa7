#pragma once

#include <memory>

#include "device/driver.h"

namespace braze::cuda {

/// NVIDIA GPUs, through the CUDA driver API, NVRTC and cuBLASLt.
std::unique_ptr<device::Driver> make_driver();

}  // namespace braze::cuda
