// Comparisons, their combinations and selections in their simplest form.
#include <algorithm>

#include "symbolic/node.h"
#include "symbolic/simplifier.h"

namespace braze::sym {
namespace {

/// The terms with negative coefficients, negated, and those with positive ones: right - left.
std::vector<Expr> sides_of(const Expr& difference) {
  Terms left;
  Terms right;
  for (const Term& term : terms_of(difference)) {
    (term.coefficient < 0 ? left : right).push_back(term);
  }
  return {-collect(left), collect(right)};
}

bool is_condition(const Expr& expr) {
  return expr.kind() >= Kind::equal && expr.kind() <= Kind::any;
}

Expr as_condition(const Expr& expr) {
  return is_condition(expr) ? expr : not_equal(expr, 0);
}

}  // namespace

Expr Simplifier::at_most(const Expr& a, const Expr& b) {
  if (proves_at_most(a, b)) {
    return 1;
  }
  if (bounds(b).upper < bounds(a).lower || proves_at_most(b + 1, a)) {
    return 0;
  }

  const Affine slack(b - a);
  const Expr core = slack.scale < 0 ? -slack.core : slack.core;
  return make_node(Kind::less_equal,
                   sides_of(core + floor_div(slack.offset, std::abs(slack.scale))));
}

Expr Simplifier::same(const Expr& a, const Expr& b) {
  if (a == b) {
    return 1;
  }
  if (const Interval common = intersection(bounds(a), bounds(b)); common.lower > common.upper) {
    return 0;
  }

  const Affine gap(a - b);
  const std::int64_t step = divisor(a - b - gap.offset);
  if ((step != 0 && gap.offset % step != 0) || proves_at_most(a + 1, b) ||
      proves_at_most(b + 1, a)) {
    return 0;
  }

  for (const auto& [x, y] : {std::pair(a, b), std::pair(b, a)}) {
    if (is_condition(x) && y.constant()) {
      return y == 1 ? x : negation(x);
    }
    if ((x.kind() == Kind::min || x.kind() == Kind::max) && std::ranges::count(x.operands(), y)) {
      const Expr& other = x.operands()[x.operands()[0] == y ? 1 : 0];
      return x.kind() == Kind::min ? at_most(y, other) : at_most(other, y);
    }
  }
  return make_node(Kind::equal, sides_of(-gap.core - floor_div(gap.offset, gap.scale)));
}

Expr Simplifier::junction(Kind kind, std::span<const Expr> conditions) {
  const Expr neutral = kind == Kind::all ? 1 : 0;
  Expr decisive = kind == Kind::all ? 0 : 1;

  std::vector<Expr> parts;
  for (const Expr& operand : conditions) {
    const Expr condition = as_condition(operand);
    if (condition == decisive) {
      return decisive;
    }
    if (condition.kind() == kind) {
      parts.insert(parts.end(), condition.operands().begin(), condition.operands().end());
    } else if (condition != neutral) {
      parts.push_back(condition);
    }
  }

  std::ranges::sort(parts, precedes);
  parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
  if (parts.size() <= 1) {
    return parts.empty() ? neutral : parts[0];
  }
  return make_node(kind, std::move(parts));
}

Expr Simplifier::choice(const Expr& condition, const Expr& then, const Expr& otherwise) {
  if (!is_condition(condition) && !condition.constant()) {
    return choice(as_condition(condition), then, otherwise);
  }
  if (condition.constant() || then == otherwise) {
    return condition == 0 ? otherwise : then;
  }
  if (condition.kind() == Kind::not_equal) {
    return choice(negation(condition), otherwise, then);
  }
  if (condition.kind() == Kind::equal && condition == same(then, otherwise)) {
    return otherwise;
  }
  return make_node(Kind::select, {condition, then, otherwise});
}

Expr negation(const Expr& condition) {
  const std::span<const Expr> operands = condition.operands();
  switch (condition.kind()) {
    case Kind::equal:
      return make_node(Kind::not_equal, {operands[0], operands[1]});
    case Kind::not_equal:
      return make_node(Kind::equal, {operands[0], operands[1]});
    case Kind::less_equal:
      return less(operands[1], operands[0]);
    case Kind::all:
      return any_of(map_operands(condition, negation));
    case Kind::any:
      return all_of(map_operands(condition, negation));
    default:
      return equal(condition, 0);
  }
}

}  // namespace braze::sym
