#pragma once

#include "codegen/llvm/builder.h"

namespace braze::codegen::llvm {

/// A loops::Dot for which the target has an instruction.
Operand dot(const Operand& sums, const Operand& a, const Operand& b);

}  // namespace braze::codegen::llvm
