#pragma once

#include <string>
#include <vector>

#include "device/target.h"
#include "loops/ir.h"

namespace braze::codegen {

/// Source in the target's dialect for a kernel that has been through loops::optimize. It includes
/// no header, and defines one entry point, which has the kernel's name.
std::string emit(const loops::Kernel& kernel, const device::Target& target);

/// What that source must be compiled with.
std::vector<std::string> compiler_options(const loops::Kernel& kernel,
                                          const device::Target& target);

/// The shared memory that it is given at launch. In most dialects it declares its own instead.
std::int64_t dynamic_shared_bytes(const loops::Kernel& kernel, const device::Target& target);

/// Whether that source waits for the stream's earlier kernels itself, and so allows programmatic
/// dependent launch.
bool waits_for_earlier_kernels(const device::Target& target);

}  // namespace braze::codegen
