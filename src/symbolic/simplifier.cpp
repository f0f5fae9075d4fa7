#include "symbolic/simplifier.h"

#include <algorithm>

#include "base/error.h"
#include "symbolic/functions.h"
#include "symbolic/node.h"

namespace braze::sym {

Expr Simplifier::simplify(const Expr& expr) {
  if (expr.constant()) {
    return expr;
  }

  // The first entry also ends a circle of replacements.
  const auto [entry, is_new] = simplified_.try_emplace(expr, expr);
  if (!is_new) {
    return entry->second;
  }

  const Substitution& replacements = facts_->replacements_;
  auto replacement = replacements.find(expr);
  Expr result = expr;
  if (replacement == replacements.end()) {
    result = rebuild(expr, map_operands(expr, [&](const Expr& part) { return simplify(part); }));
    replacement = replacements.find(result);
  }
  if (replacement != replacements.end()) {
    result = simplify(replacement->second);
  }
  if (const Interval range = bounds(result); range.lower == range.upper) {
    result = range.lower;
  }
  return simplified_[expr] = result;
}

Expr Simplifier::rebuild(const Expr& expr, std::span<const Expr> operands) {
  switch (expr.kind()) {
    case Kind::constant:
    case Kind::symbol:
      return expr;
    case Kind::sum: {
      if (std::ranges::equal(operands, expr.operands())) {
        return rejoined(expr);
      }
      Terms terms = {{expr.value(), {}}};
      for (std::size_t i = 0; i < operands.size(); ++i) {
        const Terms scaled = multiply(terms_of(operands[i]), {{expr.coefficients()[i], {}}});
        terms.insert(terms.end(), scaled.begin(), scaled.end());
      }
      return sum(terms);
    }
    case Kind::product:
      return rejoined(std::ranges::equal(operands, expr.operands()) ? expr : product(operands));
    case Kind::floor_div:
      return quotient(operands[0], operands[1]);
    case Kind::mod:
      return remainder(operands[0], operands[1]);
    case Kind::min:
    case Kind::max:
      return extreme(expr.kind(), operands[0], operands[1]);
    case Kind::select:
      return choice(operands[0], operands[1], operands[2]);
    case Kind::equal:
      return same(operands[0], operands[1]);
    case Kind::not_equal:
      return negation(same(operands[0], operands[1]));
    case Kind::less_equal:
      return at_most(operands[0], operands[1]);
    case Kind::all:
    case Kind::any:
      return junction(expr.kind(), operands);
    case Kind::function:
      return call(functions()[expr.value()], operands);
  }
  unreachable();
}

}  // namespace braze::sym
