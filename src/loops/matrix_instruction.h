#pragma once

#include "device/target.h"
#include "loops/ir.h"

namespace braze::loops {

/// The operand as it is multiplied. Of fragments, it has only the sides.
TileLayout matrix_of(const MatrixMultiply::Operand& operand, const Kernel& kernel);

/// The instruction that the target's emitter writes for the multiplication. Null if it has none for
/// those types and layouts, and the multiplication must become plain arithmetic.
const device::MatrixInstruction* instruction_for(const MatrixMultiply& multiply,
                                                 const Kernel& kernel,
                                                 const device::Target& target);

/// The sums of a matrix of `rows` by `columns` as the instruction leaves them in so many warps.
FragmentLayout fragments_of(const device::MatrixInstruction& instruction, int rows, int columns,
                            int warps_down, int warps_across);

}  // namespace braze::loops
