// Convolutions in f32 and f64 as matrix products. The windows of a run of pixels are copied out as
// rows, and multiplied while they are in the cache.
#pragma once

#include "drivers/cpu/gemm/gemm.h"

namespace braze::cpu {

/// The arguments are those of Device::convolver. It takes all sizes.
std::unique_ptr<device::Convolver> convolver_by_windows(const device::Target& target,
                                                        std::shared_ptr<Allocator> allocator,
                                                        DType type, const device::Buffer* weights);

}  // namespace braze::cpu
