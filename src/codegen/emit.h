#pragma once

#include <string>

#include "device/target.h"
#include "loops/ir.h"

namespace braze::codegen {

/// Source in the target's dialect for a kernel that has been through loops::optimize. It includes
/// no header, and defines one entry point, which has the kernel's name.
///
/// A CUDA kernel is launched with Kernel::shared_bytes of dynamic shared memory. The other dialects
/// declare their own.
std::string emit(const loops::Kernel& kernel, const device::Target& target);

/// Whether that source waits for the stream's earlier kernels itself, and so may be started early.
bool waits_for_earlier_kernels(const device::Target& target);

}  // namespace braze::codegen
