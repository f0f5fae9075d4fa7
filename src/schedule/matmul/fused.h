// One generated kernel for a whole anchored group, whose anchor can be read as a batch of matmuls.
#pragma once

#include "schedule/matmul/as_matmul.h"
#include "schedule/tile/contraction.h"
#include "schedule/variant.h"

namespace braze::schedule {

/// For calls whose inputs are dense.
Contraction contraction_of(const Anchored& group, const AsMatmul& anchor,
                           const device::Target& target);

/// Best first.
std::vector<Variant> fused_variants(const Anchored& group, const AsMatmul& anchor,
                                    const device::Target& target);

}  // namespace braze::schedule
