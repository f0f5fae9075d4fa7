#pragma once

#include <functional>
#include <unordered_set>

#include "loops/ir.h"

namespace braze::loops {

/// The statements that `is_root` picks, and all whose results reach them: through values and
/// indices, through buffers, or by deciding whether they run.
std::unordered_set<const Statement*> backward_slice(
    const Kernel& kernel, const std::function<bool(const Statement&)>& is_root);

}  // namespace braze::loops
