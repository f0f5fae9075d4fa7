#pragma once

#include "schedule/variant.h"

namespace braze::schedule::cpu {

/// As schedule::variants.
std::vector<Variant> variants(const Formula& dense, const Formula& strided,
                              const device::Target& target);

/// For a reduction along rows and one across them, over one read. There may be none.
std::vector<Variant> both_ways_variants(const Formula& along, const Formula& across,
                                        const device::Target& target);

/// Of a formula with one write, which can take the place of a product of this shape: how many of
/// its axes make the product's rows. Nothing if it is no good as that one's epilogue.
std::optional<std::size_t> epilogue_row_axes(const Formula& formula, std::span<const Expr> shape);

/// The first is in the tiles of device::epilogue_rows, and the others are ordinary.
std::vector<Variant> epilogue_variants(const Formula& dense, const Formula& strided,
                                       std::size_t row_axes, const device::Target& target);

}  // namespace braze::schedule::cpu
