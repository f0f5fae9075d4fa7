// CUDA C++ to a cubin, with NVRTC. It needs no GPU and no driver.
#pragma once

#include <memory>

#include "device/compiler.h"
#include "device/target.h"

namespace braze::cuda {

/// A compiler for the target's own architecture. If NVRTC is older than that, it gives PTX for the
/// newest one that it knows, which the driver finishes.
///
/// `driver_version` (13000 for CUDA 13.0) chooses among the installed NVRTCs; 0 takes the newest.
/// Throws `unavailable` if there is none.
std::unique_ptr<device::Compiler> make_nvrtc_compiler(const device::Target& target,
                                                      int driver_version = 0);

}  // namespace braze::cuda
