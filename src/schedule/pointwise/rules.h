// The variants of a group with no reduction.
#pragma once

#include "schedule/cpu/offers.h"
#include "schedule/gpu/offers.h"

namespace braze::schedule {

void offer_pointwise(Offers& offers, const Formula& dense, const Formula& strided);

/// For a group with or without reductions, if it has axes that are too short for vectors.
void offer_unrolled(Offers& offers, const Formula& dense);

/// One GPU kernel for several independent groups.
Variant horizontal_variant(const std::vector<Formula>& dense, const device::Target& target);

namespace cpu {

void offer_pointwise(Offers& offers);
void offer_unrolled(Offers& offers);

}  // namespace cpu

}  // namespace braze::schedule
