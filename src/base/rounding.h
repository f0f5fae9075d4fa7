#pragma once

#include <concepts>
#include <type_traits>

namespace braze {

/// The quotient of a `count` that is not negative, rounded up.
template <std::integral Number>
constexpr Number ceil_div(Number count, std::type_identity_t<Number> unit) {
  return count / unit + (count % unit != 0 ? 1 : 0);
}

/// The least multiple of `unit` that is at least `count`, which must not be negative.
template <std::integral Number>
constexpr Number round_up(Number count, std::type_identity_t<Number> unit) {
  return ceil_div(count, unit) * unit;
}

}  // namespace braze
