#pragma once

#include <memory>

#include "device/driver.h"

namespace braze::hip {

/// AMD GPUs and Hygon DCUs, through the HIP runtime and hiprtc.
std::unique_ptr<device::Driver> make_driver();

}  // namespace braze::hip
