#include "symbolic/expr.h"

#include <algorithm>
#include <unordered_set>

#include "symbolic/node.h"
#include "symbolic/simplifier.h"

namespace braze::sym {
namespace {

/// `done` gains each operation met, since expressions share parts.
Expr substitute_shared(const Expr& expr, const Substitution& replacements, Substitution& done) {
  if (const auto found = replacements.find(expr); found != replacements.end()) {
    return found->second;
  }
  if (expr.operands().empty()) {
    return expr;
  }
  if (const auto found = done.find(expr); found != done.end()) {
    return found->second;
  }

  const std::vector<Expr> operands = map_operands(
      expr, [&](const Expr& operand) { return substitute_shared(operand, replacements, done); });
  return done[expr] = with_operands(expr, operands);
}

void gather_symbols(const Expr& expr, std::unordered_set<Expr>& seen, std::vector<Expr>& symbols) {
  if (expr.constant() || !seen.insert(expr).second) {
    return;
  }
  if (expr.kind() == Kind::symbol) {
    symbols.push_back(expr);
  }
  for (const Expr& operand : expr.operands()) {
    gather_symbols(operand, seen, symbols);
  }
}

}  // namespace

Expr operator+(const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) {
    return checked_add(a.value(), b.value());
  }
  if (a == 0 || b == 0) {
    return a == 0 ? b : a;
  }
  return Simplifier().rejoined(add_multiple(a, 1, b));
}

Expr operator*(const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) {
    return checked_multiply(a.value(), b.value());
  }
  if (a == 1 || b == 1) {
    return a == 1 ? b : a;
  }
  if (a.constant() || b.constant()) {
    return Simplifier().rejoined(a.constant() ? add_multiple(0, a.value(), b)
                                              : add_multiple(0, b.value(), a));
  }
  return Simplifier().sum(multiply(terms_of(a), terms_of(b)));
}

Expr operator-(const Expr& a) {
  return a * -1;
}

Expr operator-(const Expr& a, const Expr& b) {
  return b.constant() ? a + -b : Simplifier().rejoined(add_multiple(a, -1, b));
}

Expr operator/(const Expr& a, const Expr& b) {
  return Simplifier().quotient(a, b);
}

Expr operator%(const Expr& a, const Expr& b) {
  return Simplifier().remainder(a, b);
}

Expr ceil_div(const Expr& a, const Expr& b) {
  return (a + b - 1) / b;
}

Expr min(const Expr& a, const Expr& b) {
  return Simplifier().extreme(Kind::min, a, b);
}

Expr max(const Expr& a, const Expr& b) {
  return Simplifier().extreme(Kind::max, a, b);
}

Expr select(const Expr& condition, const Expr& then, const Expr& otherwise) {
  return Simplifier().choice(condition, then, otherwise);
}

Expr product(std::span<const Expr> factors) {
  Expr total = 1;
  for (const Expr& factor : factors) {
    total = total * factor;
  }
  return total;
}

Expr equal(const Expr& a, const Expr& b) {
  return Simplifier().same(a, b);
}

Expr not_equal(const Expr& a, const Expr& b) {
  return negation(equal(a, b));
}

Expr less(const Expr& a, const Expr& b) {
  return b.constant() ? less_equal(a, b - 1) : less_equal(a + 1, b);
}

Expr less_equal(const Expr& a, const Expr& b) {
  return Simplifier().at_most(a, b);
}

Expr divisible(const Expr& a, const Expr& divisor) {
  return equal(a % divisor, 0);
}

Expr all_of(const std::vector<Expr>& conditions) {
  return Simplifier().junction(Kind::all, conditions);
}

Expr any_of(const std::vector<Expr>& conditions) {
  return Simplifier().junction(Kind::any, conditions);
}

Expr substitute(const Expr& expr, const Substitution& replacements) {
  Substitution done;
  return substitute_shared(expr, replacements, done);
}

Expr with_operands(const Expr& expr, std::span<const Expr> operands) {
  return std::ranges::equal(operands, expr.operands()) ? expr
                                                       : Simplifier().rebuild(expr, operands);
}

std::vector<Expr> symbols_of(const Expr& expr) {
  std::unordered_set<Expr> seen;
  std::vector<Expr> symbols;
  gather_symbols(expr, seen, symbols);
  return symbols;
}

bool mentions(const Expr& expr, const Expr& symbol) {
  return std::ranges::count(symbols_of(expr), symbol) != 0;
}

}  // namespace braze::sym
