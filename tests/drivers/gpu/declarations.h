// Checks our tables of functions and constants against a vendor's header.
#pragma once

#include <gtest/gtest.h>

#include <type_traits>

namespace braze::testing {

/// The vendors' integers, enumerations and handles have names of their own, and one has an integer
/// for an address where the other has a pointer. Only sizes decide how they are passed.
template <typename Ours, typename Theirs>
constexpr bool same_size() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using A = std::remove_pointer_t<Ours>;
    using B = std::remove_pointer_t<Theirs>;
    if constexpr (std::is_scalar_v<A> && std::is_scalar_v<B>) {
      return same_size<A, B>();
    }
  }
  return sizeof(Ours) == sizeof(Theirs) &&
         std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
}

template <typename Ours>
struct Signature;

template <typename Result, typename... Ours>
struct Signature<Result(Ours...)> {
  template <typename TheirResult, typename... Theirs>
    requires(sizeof...(Ours) == sizeof...(Theirs))
  static bool matches(TheirResult (* /*type*/)(Theirs...)) {
    return same_size<Result, TheirResult>() && (same_size<Ours, Theirs>() && ...);
  }
};

}  // namespace braze::testing

#define CHECK_FUNCTION(name, symbol, ...)                                                 \
  EXPECT_TRUE((::braze::testing::Signature<__VA_ARGS__>::matches(decltype(&::symbol){}))) \
      << #symbol;
#define CHECK_CONSTANT(name, value, theirs, ...) EXPECT_EQ(value, theirs);
