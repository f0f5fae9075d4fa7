// Before a contraction of f32, a kernel splits one operand into scratch memory, as tile/tf32.h
// describes. The main loop sees its heads in its place, and two more buffers.
#pragma once

#include "schedule/formula/anchored.h"
#include "schedule/tile/contraction.h"
#include "schedule/variant.h"

namespace braze::schedule {

/// Whether it can be split, and has enough work to pay for that.
Expr suits_splitting(const Contraction& contraction);

/// Only a matmul's a can be split.
Anchored with_split_operand(Anchored group, bool is_a);
Contraction with_split_operand(Contraction contraction, bool is_a);

/// Puts that kernel before those of the main loop.
Kernels after_splitting(const Contraction& given, bool is_a, const Expr& condition,
                        Kernels kernels);

}  // namespace braze::schedule
