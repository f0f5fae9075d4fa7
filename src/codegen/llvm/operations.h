// The scalar operations, lane by lane.
#pragma once

#include <vector>

#include "codegen/llvm/builder.h"

namespace braze::codegen::llvm {

/// With the meaning that base/scalar_op.h gives. Only a cast looks at `result`.
Operand apply(ScalarOp op, const std::vector<Operand>& operands, DType result);

}  // namespace braze::codegen::llvm
