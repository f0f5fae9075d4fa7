// The common functions of f32, as vector code without branches or tables.
//
// Each is within 4 ulp for every input, with or without fused multiply-add, and treats NaN,
// infinities, zeros and subnormals as libm does. Whole powers of 2 and 10 and their logarithms are
// exact.
#pragma once

#include "codegen/llvm/builder.h"

namespace braze::codegen::llvm {

Operand exp_f32(const Operand& x);
Operand exp2_f32(const Operand& x);
Operand expm1_f32(const Operand& x);
Operand log_f32(const Operand& x);
Operand log2_f32(const Operand& x);
Operand log10_f32(const Operand& x);
Operand log1p_f32(const Operand& x);
Operand tanh_f32(const Operand& x);
Operand erf_f32(const Operand& x);
Operand atan2_f32(const Operand& y, const Operand& x);

/// A function's value in the lanes that have usual operands. libm must compute the others.
struct UsualValue {
  Operand value;
  Operand is_usual;
};

UsualValue sin_f32(const Operand& x);
UsualValue cos_f32(const Operand& x);
UsualValue pow_f32(const Operand& base, const Operand& exponent);

}  // namespace braze::codegen::llvm
