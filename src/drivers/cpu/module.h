// Loading kernels, and running them on OpenMP's threads.
#pragma once

#include <memory>
#include <span>

#include "device/device.h"
#include "drivers/cpu/team.h"

namespace braze::cpu {

using Entry = void (*)(const std::uint64_t* arguments, std::int64_t block, std::int64_t blocks);

std::shared_ptr<device::Module> load_module(const device::Binary& binary);

/// Runs a function from such a module, and returns when it is done. Each thread takes one stretch
/// of consecutive blocks, the same in every launch of that many, and so finds its data in its own
/// cache. A single block runs on the caller's thread, and wakes no other.
void run(const device::Function& function, const device::LaunchShape& shape,
         std::span<const device::Argument> arguments, const Team& team);

}  // namespace braze::cpu
