// Convolutions in f32 with oneDNN.
#pragma once

#include "drivers/cpu/memory.h"

namespace braze::cpu {

/// Its version and file. Throws `unavailable`.
std::string describe_onednn();

/// For constant weights, which it lays out once. `otherwise` serves the sizes for which oneDNN has
/// no kernel of its own, and is itself the result if there is no oneDNN.
std::unique_ptr<device::Convolver> with_onednn(std::unique_ptr<device::Convolver> otherwise,
                                               const device::Buffer& weights, int threads,
                                               std::shared_ptr<Allocator> allocator);

}  // namespace braze::cpu
