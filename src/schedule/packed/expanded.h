// Packed weights may be expanded first, if many rows share that work.
#pragma once

#include "schedule/formula/anchored.h"
#include "schedule/variant.h"

namespace braze::schedule {

/// For a matmul of 16-bit floats by packed weights of any format. There are none without
/// warpgroups, as slower tensor cores hide the decoding.
std::vector<Variant> expanded_variants(const Anchored& group, int least_rows,
                                       const device::Target& target);

}  // namespace braze::schedule
