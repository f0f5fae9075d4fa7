#pragma once

#include <memory>

#include "device/driver.h"

namespace braze::opencl {

/// The devices of every OpenCL platform, version 1.2 or later, numbered in the loader's order.
std::unique_ptr<device::Driver> make_driver();

}  // namespace braze::opencl
