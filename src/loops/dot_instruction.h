// The instructions that compute a Dot.
#pragma once

#include "device/target.h"
#include "loops/ir.h"

namespace braze::loops {

/// Whether one instruction adds 32 bits' worth of such products to each lane of i32 or f32 sums.
bool has_dot(const device::Target& target, DType a, DType b);

/// Whether the target's instruction computes the node. Of the others, lower_dots leaves none.
bool is_instruction(const Dot& dot, const device::Target& target);

/// Turns each Dot that is no instruction into multiplications and sums.
Kernel lower_dots(Kernel kernel, const device::Target& target);

}  // namespace braze::loops
