#pragma once

#include <memory>

#include "device/driver.h"

namespace braze::cpu {

/// The host's processor, through LLVM, OpenMP and oneDNN.
std::unique_ptr<device::Driver> make_driver();

}  // namespace braze::cpu
