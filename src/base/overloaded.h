#pragma once

#include <variant>

namespace braze {

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

/// A switch over a variant's alternatives, which fails to compile when one has no case.
template <typename Variant, typename... Cases>
decltype(auto) match(Variant&& variant, Cases... cases) {
  return std::visit(Overloaded{cases...}, std::forward<Variant>(variant));
}

}  // namespace braze
