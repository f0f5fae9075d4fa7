// Builds each operation in its simplest form under some facts. The plain operators are this with
// no facts. For this layer alone.
#pragma once

#include "symbolic/facts.h"
#include "symbolic/polynomial.h"

namespace braze::sym {

class Simplifier {
 public:
  explicit Simplifier(const Facts* facts = nullptr) : facts_(facts) {}

  /// From the leaves up.
  Expr simplify(const Expr& expr);
  /// The operation of `expr`, over operands that are already simple.
  Expr rebuild(const Expr& expr, std::span<const Expr> operands);

  // arithmetic.cpp
  Expr sum(const Terms& terms) { return rejoined(collect(terms)); }
  /// The polynomial with its divisions undone, where its terms allow that.
  Expr rejoined(const Expr& polynomial);
  Expr quotient(const Expr& a, const Expr& b);
  Expr remainder(const Expr& a, const Expr& b);
  /// The min or the max.
  Expr extreme(Kind kind, const Expr& a, const Expr& b);

  // conditions.cpp
  Expr at_most(const Expr& a, const Expr& b);
  Expr same(const Expr& a, const Expr& b);
  /// The all or the any.
  Expr junction(Kind kind, std::span<const Expr> conditions);
  Expr choice(const Expr& condition, const Expr& then, const Expr& otherwise);

  // proofs.cpp
  Interval bounds(const Expr& expr);
  std::int64_t divisor(const Expr& expr);
  bool proves_at_most(const Expr& a, const Expr& b);

 private:
  /// a == factor * multiple + rest, where 0 <= rest < factor unless the factor is the divisor.
  struct Split {
    Expr factor;
    Expr multiple;
    Expr rest;
  };

  bool is_exact(const Expr& quotient);
  std::optional<Expr> rejoin(const Terms& terms);
  std::optional<Split> split_by_divisor(const Expr& a, const Expr& b);
  std::optional<Split> split_by_common_factor(const Expr& a, const Expr& b);
  bool proves_within(const Expr& a, const Expr& limit);

  Interval known_bounds(const Expr& expr);
  Interval bounds_by_cases(const Expr& sum);
  Interval bounds_by_remainder(const Expr& sum);
  Interval bounds_by_condition(const Expr& choice);
  std::int64_t ceiling_in_products(const Expr& factor);
  bool proves_non_negative(const Expr& expr, int& effort);
  std::vector<Expr> estimates(const Expr& atom, bool from_above);

  const Facts* facts_;
  Substitution simplified_;
  std::unordered_map<Expr, Interval> bounds_;
  std::unordered_map<Expr, std::int64_t> divisors_;
  int cases_left_ = 16;
};

}  // namespace braze::sym
