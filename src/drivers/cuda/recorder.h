// Recordings as CUDA graphs.
#pragma once

#include "device/recording.h"
#include "drivers/gpu/device.h"

namespace braze::cuda {

/// The device must outlive it.
std::unique_ptr<device::Recorder> make_recorder(gpu::Device& device);

}  // namespace braze::cuda
