// Which blocks become functions of their own.
#pragma once

#include <vector>

#include "device/target.h"
#include "loops/ir.h"

namespace braze::codegen::llvm {

/// Whether the block makes a tile that belongs in registers, and has a loop. Within a larger
/// function, LLVM would spill that tile to keep what other loops use, such as an epilogue's
/// constants.
bool wants_all_registers(const loops::Block& block, const loops::Kernel& kernel,
                         const device::Target& target);

/// What a block uses and does not define, each once.
struct Captures {
  std::vector<sym::Expr> symbols;
  std::vector<int> values;
  std::vector<loops::BufferId> buffers;
};

Captures captures_of(const loops::Block& block);

}  // namespace braze::codegen::llvm
