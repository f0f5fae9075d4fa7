// Tensor maps, as a kernel takes them.
#pragma once

#include "base/tensor_map.h"
#include "drivers/gpu/gpu.h"

namespace braze::gpu {

/// Of the buffer that starts at `address`. The context must be current.
void encode(const Gpu& gpu, const TensorMap<std::int64_t>& map, Address address,
            EncodedMap& encoded);

}  // namespace braze::gpu
