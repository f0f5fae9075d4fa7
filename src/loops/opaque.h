// Indices and conditions whose definitions the passes do not look into.
#pragma once

#include "loops/kernel_builder.h"

namespace braze::loops {

/// No index of any memory is as large, so a name may always promise this.
inline constexpr std::int64_t opaque_limit = std::int64_t{1} << 48;

/// A name of which the passes know only that it is at least so much. They would otherwise try every
/// proof about its definition again at each use, which for a division of work is most of their
/// time.
inline Expr at_least(KernelBuilder& builder, std::int64_t least, const Expr& index) {
  return builder.name(index, {least, opaque_limit});
}

/// A boolean as a condition.
inline Expr holds(KernelBuilder& builder, Value condition) {
  return sym::equal(builder.checked(builder.cast(condition, i32), 2), 1);
}

inline bool is_opaque(const LetIndex& let) {
  return let.symbol.bounds().upper == opaque_limit && !let.index.constant();
}

}  // namespace braze::loops
