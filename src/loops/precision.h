#pragma once

#include <unordered_set>

#include "loops/ir.h"

namespace braze::loops {

/// The ids of the f32 operations that Kernel::narrow_results lets an emitter approximate. It leaves
/// out those whose error a later step would magnify: floor(6 / 3) must not be 1.
std::unordered_set<int> approximable_values(const Kernel& kernel);

}  // namespace braze::loops
