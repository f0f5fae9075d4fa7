// Between flat, row-major indices and those along each axis.
#pragma once

#include <span>
#include <vector>

#include "symbolic/facts.h"

namespace braze::schedule {

/// The greatest span that 32-bit indices serve. The margin is for positions past the end of a
/// tensor, which are compared with its sizes: the rest of a tile, or a step for each block of a
/// split row.
inline constexpr std::int64_t max_narrow_span = (std::int64_t{1} << 31) - (1 << 27);

/// Whether it is the same throughout a kernel. All that changes there is called "$...".
bool is_size(const sym::Expr& expr);

sym::Expr flatten(std::span<const sym::Expr> indices, std::span<const sym::Expr> shape);

/// For a flat index that lies within the shape. The shape is therefore not empty, and that is added
/// to the facts under which the divisions are simplified.
std::vector<sym::Expr> unflatten(const sym::Expr& flat, std::span<const sym::Expr> shape,
                                 sym::Facts facts = {});

}  // namespace braze::schedule
