// Conversions between element types.
#pragma once

#include "codegen/llvm/builder.h"

namespace braze::codegen::llvm {

/// Lane by lane, as Scalar::cast does.
Operand cast(const Operand& value, DType element);

}  // namespace braze::codegen::llvm
