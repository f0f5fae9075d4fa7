// How much memory this process holds for tensors, on all devices together.
#pragma once

#include <cstddef>
#include <memory>

namespace braze::device {

/// The same memory, which counts until its last owner is gone.
std::shared_ptr<void> counted(std::shared_ptr<void> memory, std::size_t bytes);

/// The most that has counted at once.
std::size_t peak_counted_bytes();

}  // namespace braze::device
