#pragma once

#include <memory>

#include "device/driver.h"

namespace braze::cpu {

/// The host's processor, through LLVM and OpenMP.
std::unique_ptr<device::Driver> make_driver();

}  // namespace braze::cpu
