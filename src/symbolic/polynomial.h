// An expression taken apart into terms, for arithmetic and for analyses that go term by term.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "symbolic/expr.h"

namespace braze::sym {

/// coefficient * the product of the factors, which are atoms in canonical order.
struct Term {
  std::int64_t coefficient = 1;
  std::vector<Expr> factors;

  /// The term with one of its factors left out.
  Term without(std::size_t factor) const;
  Expr expr() const;

  bool operator==(const Term&) const = default;
};

/// A constant other than 0 is a term with no factors.
using Terms = std::vector<Term>;

/// Multiplying out eight padded sizes gives 256 terms; far more than that is no tensor's size.
inline constexpr std::size_t max_terms = 1 << 14;

Terms terms_of(const Expr& expr);
Terms multiply(const Terms& a, const Terms& b);

/// Adds like terms, and simplifies no further.
Expr collect(const Terms& terms);
/// The same for a + scale * b, without taking either apart.
Expr add_multiple(const Expr& a, std::int64_t scale, const Expr& b);

/// Of the terms that are not constant, in canonical order. The view is into the argument.
std::span<const Expr> monomials_of(const Expr& expr);
std::int64_t coefficient_of(const Expr& expr, std::size_t monomial);
/// A monomial's atoms. The view is into the argument.
std::span<const Expr> factors_of(const Expr& monomial);

std::optional<Term> exact_quotient(const Term& a, const Term& b);
/// The greatest common factor, with a positive coefficient.
Term common_factor(const Term& a, const Term& b);

/// expr == scale * core + offset, where expressions that differ only in scale and offset have the
/// same core. A constant has the core 0.
struct Affine {
  explicit Affine(const Expr& expr);

  Expr core;
  std::int64_t scale = 1;
  std::int64_t offset = 0;
};

}  // namespace braze::sym
