#include "schedule/formula/column_axes.h"

#include <algorithm>

#include "base/format.h"
#include "schedule/formula/indexing.h"

namespace braze::schedule {
namespace {

/// A proper factor of the axis's extent by which the expression divides its index.
std::optional<Expr> divisor_in(const Expr& expr, const Axis& axis) {
  for (const Expr& operand : expr.operands()) {
    if (std::optional<Expr> found = divisor_in(operand, axis)) {
      return found;
    }
  }
  if (expr.kind() != sym::Kind::floor_div && expr.kind() != sym::Kind::mod) {
    return std::nullopt;
  }

  const Expr& divisor = expr.operands()[1];
  const bool divides_index = is_size(divisor) && divisor != axis.extent &&
                             !mentions(expr.operands()[0] - axis.index, axis.index);
  return divides_index && axis.extent != 0 && exact_quotient(axis.extent, divisor)
             ? std::optional(divisor)
             : std::nullopt;
}

std::optional<Expr> divisor_in(const Formula& formula, const Axis& axis) {
  for (const Expr& expr : all_expressions(formula)) {
    if (std::optional<Expr> found = divisor_in(expr, axis)) {
      return found;
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Axis> unflatten_columns(Table& table) {
  std::vector<Axis> axes;
  const auto new_index = [&] { return sym::symbol(braze::format("$digit{}", axes.size())); };
  const auto replace = [&](const Expr& index, const Expr& value) {
    sym::Facts inside;
    for (const Axis& axis : axes) {
      inside.assume(both(less(0, axis.extent), less(axis.index, axis.extent)));
    }
    map_expressions(table.formula, [&](const Expr& expr) {
      return mentions(expr, index) ? inside.simplify(substitute(expr, {{index, value}})) : expr;
    });
  };

  axes.push_back({new_index(), table.columns});
  replace(column_index(), axes[0].index);
  for (std::ptrdiff_t i = 0; i < std::ssize(axes); ++i) {
    while (const std::optional<Expr> divisor = divisor_in(table.formula, axes[i])) {
      const Axis inner{new_index(), *divisor};
      axes[i].extent = *exact_quotient(axes[i].extent, *divisor);
      axes.insert(axes.begin() + i + 1, inner);
      replace(axes[i].index, axes[i].index * *divisor + inner.index);
    }
  }
  return axes;
}

bool bends(const Expr& expr, const Expr& index) {
  if (expr.kind() != sym::Kind::sum && expr.kind() != sym::Kind::product) {
    return expr != index && mentions(expr, index);
  }
  return std::ranges::any_of(expr.operands(), [&](const Expr& part) { return bends(part, index); });
}

}  // namespace braze::schedule
