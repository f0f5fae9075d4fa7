#include "schedule/formula/indexing.h"

#include <algorithm>

namespace braze::schedule {

using sym::Expr;

bool is_size(const Expr& expr) {
  return std::ranges::none_of(symbols_of(expr),
                              [](const Expr& symbol) { return symbol.name().starts_with('$'); });
}

Expr flatten(std::span<const Expr> indices, std::span<const Expr> shape) {
  Expr flat = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    flat = flat * shape[axis] + indices[axis];
  }
  return flat;
}

std::vector<Expr> unflatten(const Expr& flat, std::span<const Expr> shape, sym::Facts facts) {
  std::size_t outermost = shape.size();
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    facts.assume(less(0, shape[axis]));
    outermost = shape[axis] == 1 ? outermost : axis;
  }

  std::vector<Expr> indices(shape.size());
  Expr rest = flat;
  for (std::size_t axis = shape.size(); axis-- > outermost;) {
    if (axis == outermost) {
      indices[axis] = rest;
    } else if (shape[axis] != 1) {
      indices[axis] = facts.simplify(rest % shape[axis]);
      rest = facts.simplify(rest / shape[axis]);
    }
  }
  return indices;
}

}  // namespace braze::schedule
