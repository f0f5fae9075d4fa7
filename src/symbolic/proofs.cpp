// What can be shown of an expression: its bounds, its divisors and its sign.
#include <algorithm>
#include <numeric>

#include "braze/error.h"
#include "symbolic/node.h"
#include "symbolic/simplifier.h"

namespace braze::sym {
namespace {

/// How many expressions one proof may look at. An index into a tensor of the highest rank needs one
/// for each axis; the rest is room for wrong turns.
constexpr int proof_effort = 32;
/// Each step rebuilds a sum, so a proof about a longer one would cost more than it can gain.
constexpr std::size_t most_terms_in_proof = 64;

/// Whether the difference of two expressions is sure not to overflow in its constant term.
bool moderate(const Expr& expr) {
  return expr.value() > INT64_MIN / 2 && expr.value() < INT64_MAX / 2;
}

/// The result of a line of reasoning, or what is known without it if its coefficients overflow.
template <typename Result, typename Reason>
Result unless_too_large(const Result& otherwise, const Reason& reason) {
  try {
    return reason();
  } catch (const Error&) {
    return otherwise;
  }
}

/// The sum with one of its terms replaced by a multiple of an expression.
Expr with_term(const Expr& sum, std::size_t term, std::int64_t scale, const Expr& replacement) {
  const Expr rest =
      add_multiple(sum, checked_multiply(-1, coefficient_of(sum, term)), monomials_of(sum)[term]);
  return add_multiple(rest, scale, replacement);
}

/// The sum with one factor of one term replaced.
Expr with_factor(const Expr& sum, std::size_t term, std::size_t factor, const Expr& replacement) {
  const Expr& monomial = monomials_of(sum)[term];
  return with_term(
      sum, term, coefficient_of(sum, term),
      monomial.kind() == Kind::product
          ? collect(multiply({terms_of(monomial)[0].without(factor)}, terms_of(replacement)))
          : replacement);
}

std::size_t term_count(const Expr& expr) {
  const bool is_constant_or_sum = expr.kind() == Kind::constant || expr.kind() == Kind::sum;
  return monomials_of(expr).size() + (is_constant_or_sum && expr.value() != 0 ? 1 : 0);
}

}  // namespace

Interval Simplifier::bounds(const Expr& expr) {
  if (facts_ == nullptr || expr.constant()) {
    return expr.bounds();
  }

  // The first entry also ends a circle of facts, such as m <= n and n <= m.
  const auto [entry, is_new] = bounds_.try_emplace(expr, expr.bounds());
  if (!is_new) {
    return entry->second;
  }

  Interval range = derive_bounds(expr, [&](const Expr& operand) { return bounds(operand); });
  range = intersection(range, known_bounds(expr));
  if (expr.kind() == Kind::sum) {
    range = intersection(range, unless_too_large(range, [&] {
                           return intersection(bounds_by_cases(expr), bounds_by_remainder(expr));
                         }));
  } else if (expr.kind() == Kind::select) {
    range = intersection(range, unless_too_large(range, [&] { return bounds_by_condition(expr); }));
  } else if (expr.kind() == Kind::symbol && range.upper == no_upper_bound) {
    range.upper = ceiling_in_products(expr);
  }
  return bounds_[expr] = range;
}

Interval Simplifier::known_bounds(const Expr& expr) {
  Interval range;
  const Affine affine(expr);
  if (const auto known = facts_->ranges_.find(affine.core); known != facts_->ranges_.end()) {
    range = known->second * Interval{affine.scale, affine.scale} +
            Interval{affine.offset, affine.offset};
  }
  if (const auto known = facts_->ceilings_.find(expr); known != facts_->ceilings_.end()) {
    for (const Expr& ceiling : known->second) {
      range.upper = std::min(range.upper, bounds(ceiling).upper);
    }
  }
  return range;
}

/// Moves a sum inside one of its minima or maxima, where terms can cancel: min(n, i + 4) - i.
Interval Simplifier::bounds_by_cases(const Expr& sum) {
  for (std::size_t i = 0; i < sum.operands().size(); ++i) {
    const Kind kind = sum.operands()[i].kind();
    if ((kind != Kind::min && kind != Kind::max) || cases_left_ == 0) {
      continue;
    }
    const std::span<const Expr> cases = sum.operands()[i].operands();
    if (!std::ranges::all_of(cases, moderate)) {
      continue;
    }

    --cases_left_;
    const Interval a = bounds(with_factor(sum, i, 0, cases[0]));
    const Interval b = bounds(with_factor(sum, i, 0, cases[1]));
    const bool lesser = (kind == Kind::min) == (sum.coefficients()[i] > 0);
    return lesser ? Interval{hull(a, b).lower, intersection(a, b).upper}
                  : Interval{intersection(a, b).lower, hull(a, b).upper};
  }
  return {};
}

/// Writes a multiple of a quotient with the remainder, if terms then cancel: n - n / 8 * 8.
Interval Simplifier::bounds_by_remainder(const Expr& sum) {
  for (std::size_t i = 0; i < sum.operands().size(); ++i) {
    const Expr& quotient = sum.operands()[i];
    if (quotient.kind() != Kind::floor_div) {
      continue;
    }
    const Expr& dividend = quotient.operands()[0];
    const std::int64_t by = quotient.operands()[1].constant().value_or(0);
    if (by <= 0 || sum.coefficients()[i] % by != 0 || !moderate(dividend)) {
      continue;
    }

    const std::int64_t scale = sum.coefficients()[i] / by;
    const Expr rest = with_term(sum, i, scale, dividend);
    if (term_count(rest) < term_count(sum)) {
      return bounds(rest) + Interval{1 - by, 0} * Interval{scale, scale};
    }
  }
  return {};
}

/// Each case is within the comparison's slack of itself: in select(n <= 9, n, 0), n <= n + (9 - n).
Interval Simplifier::bounds_by_condition(const Expr& choice) {
  const std::span<const Expr> parts = choice.operands();
  if (parts[0].kind() != Kind::less_equal || !std::ranges::all_of(parts, moderate) ||
      !std::ranges::all_of(parts[0].operands(), moderate)) {
    return {};
  }
  const auto given = [&](const Expr& value, const Expr& slack) {
    return intersection(bounds(value), {bounds(value - slack).lower, bounds(value + slack).upper});
  };
  const Expr slack = parts[0].operands()[1] - parts[0].operands()[0];
  return hull(given(parts[1], slack), given(parts[2], -slack - 1));
}

/// A factor is at most the product, if the others are positive.
std::int64_t Simplifier::ceiling_in_products(const Expr& factor) {
  std::int64_t ceiling = no_upper_bound;
  const auto [first, last] = facts_->products_.equal_range(factor);
  for (auto entry = first; entry != last; ++entry) {
    const Expr& known = entry->second;
    const Interval range = facts_->ranges_.at(known);
    const auto is_harmless = [&](const Expr& other) {
      const auto found = facts_->ranges_.find(other);
      return other == factor || other.bounds().lower > 0 ||
             (found != facts_->ranges_.end() && found->second.lower > 0);
    };
    if (range.upper >= 0 && std::ranges::count(known.operands(), factor) == 1 &&
        std::ranges::all_of(known.operands(), is_harmless)) {
      ceiling = std::min(ceiling, range.upper);
    }
  }
  return ceiling;
}

std::int64_t Simplifier::divisor(const Expr& expr) {
  if (facts_ == nullptr || facts_->divisors_.empty() || expr.constant()) {
    return expr.divisor();
  }
  if (const auto found = divisors_.find(expr); found != divisors_.end()) {
    return found->second;
  }

  std::int64_t result = derive_divisor(expr, [&](const Expr& operand) { return divisor(operand); });
  if (const auto known = facts_->divisors_.find(expr); known != facts_->divisors_.end()) {
    std::int64_t multiple = 0;
    const std::int64_t missing = known->second / std::gcd(result, known->second);
    result = __builtin_mul_overflow(result, missing, &multiple) ? result : multiple;
  }
  return divisors_[expr] = result;
}

bool Simplifier::proves_at_most(const Expr& a, const Expr& b) {
  const Interval low = bounds(a);
  const Interval high = bounds(b);
  if (low.upper <= high.lower) {
    return true;
  }
  if (low.lower > high.upper || !moderate(a) || !moderate(b)) {
    return false;
  }

  return unless_too_large(false, [&] {
    int effort = proof_effort;
    return proves_non_negative(add_multiple(b, -1, a), effort);
  });
}

/// Expressions that an atom never exceeds, or never falls below.
std::vector<Expr> Simplifier::estimates(const Expr& atom, bool from_above) {
  const std::span<const Expr> operands = atom.operands();
  std::vector<Expr> found;
  if (atom.kind() == (from_above ? Kind::min : Kind::max)) {
    found.assign(operands.begin(), operands.end());
  }
  if (!from_above) {
    return found;
  }

  if (atom.kind() == Kind::mod && bounds(operands[1]).lower > 0) {
    found.push_back(operands[1] - 1);
  }
  if ((atom.kind() == Kind::mod || atom.kind() == Kind::floor_div) &&
      bounds(operands[0]).lower >= 0 && bounds(operands[1]).lower >= 0) {
    found.push_back(operands[0]);
  }
  if (facts_ != nullptr) {
    if (const auto known = facts_->ceilings_.find(atom); known != facts_->ceilings_.end()) {
      found.insert(found.end(), known->second.begin(), known->second.end());
    }
  }
  return found;
}

/// Replaces one atom after another by its worst case, in the hope that terms cancel: with i < m and
/// j < n, m*n - 1 - i*n - j becomes 0.
bool Simplifier::proves_non_negative(const Expr& expr, int& effort) {
  const Interval range = bounds(expr);
  if (range.lower >= 0 || range.upper < 0 || expr.operands().size() > most_terms_in_proof ||
      --effort < 0) {
    return range.lower >= 0;
  }

  const std::span<const Expr> monomials = monomials_of(expr);
  for (std::size_t t = 0; t < monomials.size(); ++t) {
    const std::span<const Expr> factors = factors_of(monomials[t]);
    for (std::size_t f = 0; f < factors.size() && effort > 0; ++f) {
      const Expr& atom = factors[f];
      Interval scale = {coefficient_of(expr, t), coefficient_of(expr, t)};
      for (const Expr& other : factors) {
        scale = &other != &atom ? scale * bounds(other) : scale;
      }
      if (scale.lower < 0 && scale.upper > 0) {
        continue;
      }

      // x / d <= y is the same as x < (y + 1) * d.
      if (atom.kind() == Kind::floor_div && scale == Interval{-1, -1} &&
          bounds(atom.operands()[1]).lower > 0) {
        const Expr y = with_factor(expr, t, f, 0);
        const Expr limit = collect(multiply(terms_of(y + 1), terms_of(atom.operands()[1])));
        if (proves_non_negative(limit - 1 - atom.operands()[0], effort)) {
          return true;
        }
      }
      for (const Expr& estimate : estimates(atom, scale.upper <= 0)) {
        if (moderate(estimate) && proves_non_negative(with_factor(expr, t, f, estimate), effort)) {
          return true;
        }
      }
    }
  }
  return false;
}

}  // namespace braze::sym
