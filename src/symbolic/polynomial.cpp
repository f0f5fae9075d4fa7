#include "symbolic/polynomial.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "symbolic/node.h"

namespace braze::sym {
namespace {

/// Squaring again and again would double the factors each time. Of 2 or more, this many overflow.
constexpr std::size_t max_factors = 64;

void check_term_count(std::size_t count) {
  if (count > max_terms) {
    fail(ErrorKind::unsupported, "a size expression has more than {} terms", max_terms);
  }
}

std::vector<Expr> factors_of(const Expr& monomial) {
  if (monomial.kind() == Kind::product) {
    return {monomial.operands().begin(), monomial.operands().end()};
  }
  return {monomial};
}

}  // namespace

Term Term::without(std::size_t factor) const {
  Term rest = *this;
  rest.factors.erase(rest.factors.begin() + static_cast<std::ptrdiff_t>(factor));
  return rest;
}

Expr Term::expr() const {
  return collect({*this});
}

Terms terms_of(const Expr& expr) {
  if (expr.kind() != Kind::sum && expr.kind() != Kind::constant) {
    return {{1, factors_of(expr)}};
  }

  Terms terms;
  terms.reserve(expr.operands().size() + 1);
  for (std::size_t i = 0; i < expr.operands().size(); ++i) {
    terms.push_back({expr.coefficients()[i], factors_of(expr.operands()[i])});
  }
  if (expr.value() != 0) {
    terms.push_back({expr.value(), {}});
  }
  return terms;
}

Terms multiply(const Terms& a, const Terms& b) {
  check_term_count(a.size() * b.size());

  Terms product;
  for (const Term& x : a) {
    for (const Term& y : b) {
      if (x.factors.size() + y.factors.size() > max_factors) {
        fail(ErrorKind::unsupported, "a size expression has more than {} factors", max_factors);
      }
      Term& term = product.emplace_back();
      term.coefficient = checked_multiply(x.coefficient, y.coefficient);
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), precedes);
    }
  }
  return product;
}

Expr collect(const Terms& terms) {
  std::vector<const Term*> sorted;
  sorted.reserve(terms.size());
  for (const Term& term : terms) {
    sorted.push_back(&term);
  }
  std::ranges::sort(sorted, [](const Term* a, const Term* b) {
    return std::ranges::lexicographical_compare(a->factors, b->factors, precedes);
  });

  std::int64_t constant = 0;
  std::vector<Expr> monomials;
  std::vector<std::int64_t> coefficients;
  monomials.reserve(terms.size());
  coefficients.reserve(terms.size());
  for (std::size_t i = 0; i < sorted.size();) {
    const std::vector<Expr>& factors = sorted[i]->factors;
    std::int64_t coefficient = 0;
    for (; i < sorted.size() && sorted[i]->factors == factors; ++i) {
      coefficient = checked_add(coefficient, sorted[i]->coefficient);
    }

    if (factors.empty()) {
      constant = coefficient;
    } else if (coefficient != 0) {
      monomials.push_back(factors.size() == 1 ? factors[0] : make_node(Kind::product, factors));
      coefficients.push_back(coefficient);
    }
  }

  check_term_count(monomials.size());
  if (monomials.empty()) {
    return constant;
  }
  if (monomials.size() == 1 && coefficients[0] == 1 && constant == 0) {
    return monomials[0];
  }
  return make_node(Kind::sum, std::move(monomials), std::move(coefficients), constant);
}

std::optional<Term> exact_quotient(const Term& a, const Term& b) {
  if (floor_mod(a.coefficient, b.coefficient) != 0 ||
      !std::ranges::includes(a.factors, b.factors, precedes)) {
    return std::nullopt;
  }
  Term quotient{floor_div(a.coefficient, b.coefficient), {}};
  std::ranges::set_difference(a.factors, b.factors, std::back_inserter(quotient.factors), precedes);
  return quotient;
}

Term common_factor(const Term& a, const Term& b) {
  Term common{common_divisor(a.coefficient, b.coefficient), {}};
  std::ranges::set_intersection(a.factors, b.factors, std::back_inserter(common.factors), precedes);
  return common;
}

std::optional<Expr> exact_quotient(const Expr& a, const Expr& b) {
  if (b == 0) {
    return std::nullopt;
  }

  // Long division, by terms in an order that multiplication keeps: degree first.
  const auto leading = [](const Expr& expr) {
    return std::ranges::max(terms_of(expr), [](const Term& x, const Term& y) {
      return x.factors.size() != y.factors.size()
                 ? x.factors.size() < y.factors.size()
                 : std::ranges::lexicographical_compare(y.factors, x.factors, precedes);
    });
  };
  const Term lead = leading(b);
  const Terms negated = multiply(terms_of(b), {{-1, {}}});

  Terms quotient;
  for (Expr rest = a; rest != 0;) {
    const std::optional<Term> next = exact_quotient(leading(rest), lead);
    if (!next) {
      return std::nullopt;
    }
    quotient.push_back(*next);

    Terms terms = multiply(negated, {*next});
    std::ranges::move(terms_of(rest), std::back_inserter(terms));
    rest = collect(terms);
  }
  return collect(quotient);
}

Affine::Affine(const Expr& expr) : core(expr) {
  if (expr.kind() != Kind::sum && expr.kind() != Kind::constant) {
    return;
  }

  offset = expr.value();
  std::int64_t common = 0;
  for (const std::int64_t coefficient : expr.coefficients()) {
    common = common_divisor(common, coefficient);
  }
  if (common != 0) {
    scale = expr.coefficients()[0] < 0 ? -common : common;
  }

  // The monomials stay in canonical order.
  const std::span<const Expr> monomials = expr.operands();
  if (monomials.size() <= 1) {
    core = monomials.empty() ? 0 : monomials[0];
  } else if (scale != 1 || offset != 0) {
    std::vector<std::int64_t> reduced(monomials.size());
    std::ranges::transform(expr.coefficients(), reduced.begin(),
                           [&](std::int64_t each) { return floor_div(each, scale); });
    core = make_node(Kind::sum, {monomials.begin(), monomials.end()}, std::move(reduced));
  }
}

}  // namespace braze::sym
