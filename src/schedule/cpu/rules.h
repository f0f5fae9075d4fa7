#pragma once

#include "schedule/variant.h"

namespace braze::schedule::cpu {

/// As schedule::variants.
std::vector<Variant> variants(const Formula& dense, const Formula& strided,
                              const device::Target& target);

}  // namespace braze::schedule::cpu
