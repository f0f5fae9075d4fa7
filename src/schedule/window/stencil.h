#pragma once

#include "schedule/variant.h"

namespace braze::schedule {

/// For a GPU, and pointwise work that reads a tensor at several neighbouring places, as a stencil
/// or an interpolation does, or gathers one element by element. For other formulas there are none.
std::vector<Variant> stencil_variants(const Formula& dense, const device::Target& target);

}  // namespace braze::schedule
