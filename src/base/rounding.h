#pragma once

#include <concepts>
#include <type_traits>

namespace braze {

/// The least multiple of `unit` that is at least `count`, which must not be negative.
template <std::integral Number>
constexpr Number round_up(Number count, std::type_identity_t<Number> unit) {
  return (count / unit + (count % unit != 0 ? 1 : 0)) * unit;
}

}  // namespace braze
