// Sums, quotients, remainders and extremes in their simplest form.
#include <algorithm>

#include "symbolic/node.h"
#include "symbolic/simplifier.h"

namespace braze::sym {
namespace {

bool is_division(const Expr& atom) {
  return atom.kind() == Kind::floor_div || atom.kind() == Kind::mod;
}

/// Sorts the terms of `a` into the quotients of those that `by` divides, and the others.
std::pair<Expr, Expr> partition(const Expr& a, const Term& by) {
  Terms quotients;
  Terms others;
  for (const Term& term : terms_of(a)) {
    if (term.factors.empty() && by.factors.empty()) {
      quotients.push_back({floor_div(term.coefficient, by.coefficient), {}});
      others.push_back({floor_mod(term.coefficient, by.coefficient), {}});
    } else if (const auto quotient = exact_quotient(term, by)) {
      quotients.push_back(*quotient);
    } else {
      others.push_back(term);
    }
  }
  return {collect(quotients), collect(others)};
}

/// The terms with those in `removed` replaced by `added`, if all of the former are there.
std::optional<Terms> exchange(Terms terms, const Terms& removed, const Terms& added) {
  for (const Term& term : removed) {
    if (std::erase(terms, term) == 0) {
      return std::nullopt;
    }
  }
  terms.insert(terms.end(), added.begin(), added.end());
  return terms;
}

}  // namespace

Expr Simplifier::rejoined(const Expr& polynomial) {
  const auto may_be_undone = [&](const Expr& atom) {
    return atom.kind() == Kind::mod || (atom.kind() == Kind::floor_div && is_exact(atom));
  };
  const auto may_change = [&](const Expr& monomial) {
    return std::ranges::any_of(factors_of(monomial), may_be_undone);
  };
  if ((polynomial.kind() != Kind::sum && polynomial.kind() != Kind::product) ||
      std::ranges::none_of(monomials_of(polynomial), may_change)) {
    return polynomial;
  }
  return rejoin(terms_of(polynomial)).value_or(polynomial);
}

bool Simplifier::is_exact(const Expr& quotient) {
  const std::int64_t by = quotient.operands()[1].constant().value_or(0);
  return by > 0 && divisor(quotient.operands()[0]) % by == 0;
}

/// Undoes a division: x / d * d + x % d is x. This is what makes a reshape of dense data free.
std::optional<Expr> Simplifier::rejoin(const Terms& terms) {
  for (const Term& term : terms) {
    for (std::size_t i = 0; i < term.factors.size(); ++i) {
      const Expr& atom = term.factors[i];
      if (!is_division(atom)) {
        continue;
      }
      const Expr& x = atom.operands()[0];
      const Expr& d = atom.operands()[1];
      const Term scale = term.without(i);

      if (atom.kind() == Kind::mod && terms.size() > 1) {
        Terms pair = multiply(multiply(terms_of(quotient(x, d)), terms_of(d)), {scale});
        pair.push_back(term);
        const Terms whole = multiply(terms_of(x), {scale});
        if (const auto joined = exchange(terms, terms_of(collect(pair)), whole)) {
          return sum(*joined);
        }
      }
      if (atom.kind() == Kind::floor_div && is_exact(atom)) {
        if (const auto rest = exact_quotient(scale, Term{d.value(), {}})) {
          return sum(*exchange(terms, {term}, multiply(terms_of(x), {*rest})));
        }
      }
    }
  }
  return std::nullopt;
}

bool Simplifier::proves_within(const Expr& a, const Expr& limit) {
  return proves_at_most(0, a) && proves_at_most(a, limit - 1);
}

/// Takes out the terms that are multiples of a positive divisor.
std::optional<Simplifier::Split> Simplifier::split_by_divisor(const Expr& a, const Expr& b) {
  const Terms by = terms_of(b);
  if (by.size() == 1) {
    const auto [multiple, rest] = partition(a, by[0]);
    return multiple == 0 ? std::nullopt : std::optional(Split{b, multiple, rest});
  }

  // The multiples of a sum have been multiplied out: i*(p + q) + j is i*p + i*q + j.
  const Terms terms = terms_of(a);
  for (const Term& term : terms) {
    const auto multiple = exact_quotient(term, by[0]);
    if (const auto rest =
            multiple ? exchange(terms, multiply(by, {*multiple}), {}) : std::nullopt) {
      return Split{b, multiple->expr(), collect(*rest)};
    }
  }
  return std::nullopt;
}

/// Finds a factor of the divisor below which a part of `a` stays: 8 in (8*i + j) / 32, if j < 8.
std::optional<Simplifier::Split> Simplifier::split_by_common_factor(const Expr& a, const Expr& b) {
  const Terms by = terms_of(b);
  if (by.size() != 1) {
    return std::nullopt;
  }

  for (const Term& term : terms_of(a)) {
    const Term common = common_factor(term, by[0]);
    if (term.factors.empty() || common == Term{} || common == by[0]) {
      continue;
    }
    const auto [multiple, rest] = partition(a, common);
    if (proves_within(rest, common.expr())) {
      return Split{common.expr(), multiple, rest};
    }
  }
  return std::nullopt;
}

Expr Simplifier::quotient(const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) {
    return floor_div(a.value(), b.value());
  }
  if (a == 0 || b == 0) {
    return 0;
  }
  if (b.constant() && b.value() < 0) {
    return quotient(-a, -b);
  }

  if (proves_at_most(1, b)) {
    if (const auto split = split_by_divisor(a, b)) {
      return split->multiple + quotient(split->rest, b);
    }
    if (const Interval range = bounds(a) / bounds(b); range.lower == range.upper) {
      return range.lower;
    }
    if (proves_within(a, b)) {
      return 0;
    }
    if (const auto split = split_by_common_factor(a, b)) {
      return quotient(split->multiple, *exact_quotient(b, split->factor));
    }
    if (b.constant() && a.value() != 0 && divisor(a - a.value()) % b.value() == 0) {
      return quotient(a - a.value(), b);
    }
  }
  if (a.kind() == Kind::floor_div && bounds(a.operands()[1]).lower >= 0 && bounds(b).lower >= 0) {
    return quotient(a.operands()[0], a.operands()[1] * b);
  }
  return make_node(Kind::floor_div, {a, b});
}

Expr Simplifier::remainder(const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) {
    return floor_mod(a.value(), b.value());
  }
  if (a == 0 || b == 0) {
    return a;
  }
  if (exact_quotient(a, b)) {
    return 0;
  }

  if (proves_at_most(1, b)) {
    if (b.constant() && divisor(a - a.value()) % b.value() == 0) {
      return floor_mod(a.value(), b.value());
    }
    if (const auto split = split_by_divisor(a, b)) {
      return remainder(split->rest, b);
    }
    if (proves_within(a, b)) {
      return a;
    }
    if (const Interval range = bounds(a) / bounds(b); range.lower == range.upper) {
      return a - range.lower * b;
    }
    if (const auto split = split_by_common_factor(a, b)) {
      const Expr rest_of_b = *exact_quotient(b, split->factor);
      return split->factor * remainder(split->multiple, rest_of_b) + split->rest;
    }
  }
  if (a.kind() == Kind::mod && exact_quotient(a.operands()[1], b)) {
    return remainder(a.operands()[0], b);
  }
  return make_node(Kind::mod, {a, b});
}

Expr Simplifier::extreme(Kind kind, const Expr& a, const Expr& b) {
  // A constant limit stays unless bounds show it to be idle, since they would not find it again.
  const auto is_lesser = [&](const Expr& x, const Expr& y) {
    return kind == Kind::min && y.constant() ? bounds(x).upper <= y.value() : proves_at_most(x, y);
  };
  if (is_lesser(a, b)) {
    return kind == Kind::min ? a : b;
  }
  if (is_lesser(b, a)) {
    return kind == Kind::min ? b : a;
  }

  // A constant goes last, where a second one can find it.
  const bool swap = a.constant() || (!b.constant() && precedes(b, a));
  const Expr& first = swap ? b : a;
  const Expr& last = swap ? a : b;
  if (first.kind() == kind && last.constant() && first.operands()[1].constant()) {
    return extreme(kind, first.operands()[0], extreme(kind, first.operands()[1], last));
  }
  return make_node(kind, {first, last});
}

}  // namespace braze::sym
