// What is known about symbols in some scope, and what follows from it. The reasoning is sound but
// not complete: "not proved" does not mean false.
#pragma once

#include <unordered_map>
#include <vector>

#include "symbolic/expr.h"

namespace braze::sym {

class Facts {
 public:
  Facts() = default;
  explicit Facts(const Expr& condition) { assume(condition); }

  /// Learns ranges (n <= 256, i < n), divisibility (n % 8 == 0) and equalities (m == 2*n).
  void assume(const Expr& condition);

  /// An expression with the same value wherever the facts hold. Of expressions that are known to
  /// be equal, it gives the same one.
  Expr simplify(const Expr& expr) const;

  bool proves(const Expr& condition) const { return simplify(condition) == 1; }

  /// Constant bounds on its value.
  Interval bounds(const Expr& expr) const;

  /// A number that always divides it; 0 if it is always 0.
  std::int64_t divisor(const Expr& expr) const;

 private:
  friend class Simplifier;

  void assume_equal(const Expr& a, const Expr& b);
  void assume_non_negative(const Expr& expr);
  void assume_within(const Expr& expr, Interval range);
  void replace(const Expr& from, const Expr& to);

  std::vector<Expr> assumed_;
  Substitution replacements_;
  std::unordered_map<Expr, Interval> ranges_;
  /// For a factor, the products in `ranges_` that have it.
  std::unordered_multimap<Expr, Expr> products_;
  std::unordered_map<Expr, std::int64_t> divisors_;
  /// For an atom, expressions that it never exceeds.
  std::unordered_map<Expr, std::vector<Expr>> ceilings_;
};

}  // namespace braze::sym
