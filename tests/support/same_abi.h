// Checks our own declaration of a vendor's function against the vendor's header.
#pragma once

#include <type_traits>

namespace braze::testing {

/// Whether a C function can be handed the one for the other. Handles are pointers to types that
/// each side names for itself, and we spell enumerations as int.
template <typename Ours, typename Theirs>
constexpr bool passes_alike() {
  if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs>) {
    return std::is_same_v<Ours, Theirs>;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return std::is_pointer_v<std::remove_pointer_t<Ours>> ==
           std::is_pointer_v<std::remove_pointer_t<Theirs>>;
  } else if constexpr (std::is_enum_v<Theirs>) {
    return std::is_integral_v<Ours> && sizeof(Ours) == sizeof(Theirs);
  } else {
    return std::is_same_v<Ours, Theirs>;
  }
}

template <typename Ours, typename Theirs>
inline constexpr bool same_abi = false;

template <typename OurResult, typename... Ours, typename TheirResult, typename... Theirs>
  requires(sizeof...(Ours) == sizeof...(Theirs))
inline constexpr bool same_abi<OurResult(Ours...), TheirResult(Theirs...)> =
    passes_alike<OurResult, TheirResult>() && (passes_alike<Ours, Theirs>() && ...);

}  // namespace braze::testing
