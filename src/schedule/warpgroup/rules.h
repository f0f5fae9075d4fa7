#pragma once

#include "schedule/formula/chain.h"
#include "schedule/variant.h"

namespace braze::schedule {

/// The target's instruction with which a whole warpgroup multiplies that type, or null.
const device::MatrixInstruction* warpgroup_instruction(DType type, const device::Target& target);

/// For a matmul or a convolution of a type that has one. None of them serves every call.
std::vector<Variant> warpgroup_variants(const Anchored& group, const device::Target& target);

/// For such a group with strips or consumers. Each holds where it is faster than their own kernels.
std::vector<Variant> warpgroup_variants(const Chain& chain, const device::Target& target);

}  // namespace braze::schedule
