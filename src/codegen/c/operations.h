// The scalar operations as C expressions, with the meaning that base/scalar_op.h gives them and no
// undefined behaviour.
#pragma once

#include <string_view>

#include "codegen/c/values.h"

namespace braze::codegen::c {

/// A pattern for fill(), for any operation but a conversion on operands of `type`.
std::string_view pattern_of(ScalarOp op, DType type);

Parts cast(const Type& from, const Parts& parts, DType to);
Parts bitcast(const Type& from, const Parts& parts, DType to);

}  // namespace braze::codegen::c
