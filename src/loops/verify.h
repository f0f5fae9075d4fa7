#pragma once

#include "loops/ir.h"

namespace braze::loops {

/// Checks what passes and emitters take for granted: that every value, index and buffer is in scope
/// where it is used, that types and lanes agree, and that no barrier lies under control flow that
/// visibly depends on the thread. Throws `invalid_argument`, quoting the statement at fault.
void verify(const Kernel& kernel);

}  // namespace braze::loops
