// A multiplication of tiles as a warp's matrix instructions, and the loads of their fragments.
#pragma once

#include "codegen/c/memory.h"

namespace braze::codegen::c {

/// The four registers in which an instruction takes a first operand that is fragments: of two row
/// slots, from that depth on.
std::vector<std::string> words_of_fragments(loops::BufferId id, int upper, int lower, int depth,
                                            const loops::Kernel& kernel, Memory& memory);

/// For a multiplication that has an instruction: see loops::instruction_for.
void write_multiply(const loops::MatrixMultiply& multiply,
                    const device::MatrixInstruction& instruction, const loops::Kernel& kernel,
                    Memory& memory, Writer& writer);

/// Starts an asynchronous one, as wgmma.
void write_warpgroup_multiply(const loops::MatrixMultiply& multiply,
                              const device::MatrixInstruction& instruction,
                              const loops::Kernel& kernel, Memory& memory, Writer& writer);

}  // namespace braze::codegen::c
