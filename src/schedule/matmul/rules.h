// The generated kernels for a contraction.
#pragma once

#include "schedule/tile/contraction.h"
#include "schedule/variant.h"

namespace braze::schedule {

/// Best first, and the last is general. None is launched when there are no results.
std::vector<Variant> contraction_variants(const Contraction& contraction,
                                          const device::Target& target);

/// A wave of blocks then covers a part of the result that is about square, whose operands stay in
/// the cache.
inline constexpr int band_rows = 8;

/// Whether 32-bit indices serve it.
Expr has_narrow_spans(const Contraction& contraction);

/// The most lanes that runs of results can ever have. Adds what they need of the sizes to `needs`.
int widest_results(const Contraction& contraction, Expr& needs);

}  // namespace braze::schedule
