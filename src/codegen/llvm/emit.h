// From the kernel IR to LLVM IR text, for the CPU.
#pragma once

#include <string>

#include "device/target.h"
#include "loops/ir.h"

namespace braze::codegen {

/// A module, valid for LLVM 16 to 22, that defines one function with the kernel's name and the
/// signature that device::Function gives for the CPU. The kernel's buffers must have been bounded.
std::string emit_llvm(const loops::Kernel& kernel, const device::Target& target);

}  // namespace braze::codegen
