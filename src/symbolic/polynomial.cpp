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

bool is_monomial(const Expr& expr) {
  return expr.kind() != Kind::sum && expr.kind() != Kind::constant;
}

std::int64_t constant_term(const Expr& expr) {
  return is_monomial(expr) ? 0 : expr.value();
}

/// A sum that grows by its terms, in canonical order.
class Sum {
 public:
  explicit Sum(std::size_t most_terms) {
    monomials_.reserve(most_terms);
    coefficients_.reserve(most_terms);
  }

  void add(std::int64_t coefficient, Expr monomial) {
    if (coefficient != 0) {
      monomials_.push_back(std::move(monomial));
      coefficients_.push_back(coefficient);
    }
  }

  Expr finish(std::int64_t constant) && {
    check_term_count(monomials_.size());
    if (monomials_.empty()) {
      return constant;
    }
    if (monomials_.size() == 1 && coefficients_[0] == 1 && constant == 0) {
      return std::move(monomials_[0]);
    }
    return make_node(Kind::sum, std::move(monomials_), std::move(coefficients_), constant);
  }

 private:
  std::vector<Expr> monomials_;
  std::vector<std::int64_t> coefficients_;
};

}  // namespace

std::span<const Expr> monomials_of(const Expr& expr) {
  return is_monomial(expr) ? std::span(&expr, 1) : expr.operands();
}

std::int64_t coefficient_of(const Expr& expr, std::size_t monomial) {
  return is_monomial(expr) ? 1 : expr.coefficients()[monomial];
}

std::span<const Expr> factors_of(const Expr& monomial) {
  return monomial.kind() == Kind::product ? monomial.operands() : std::span(&monomial, 1);
}

Term Term::without(std::size_t factor) const {
  Term rest = *this;
  rest.factors.erase(rest.factors.begin() + static_cast<std::ptrdiff_t>(factor));
  return rest;
}

Expr Term::expr() const {
  return collect({*this});
}

Terms terms_of(const Expr& expr) {
  const std::span<const Expr> monomials = monomials_of(expr);
  Terms terms;
  terms.reserve(monomials.size() + 1);
  for (std::size_t i = 0; i < monomials.size(); ++i) {
    const std::span<const Expr> factors = factors_of(monomials[i]);
    terms.push_back({coefficient_of(expr, i), {factors.begin(), factors.end()}});
  }
  if (constant_term(expr) != 0) {
    terms.push_back({expr.value(), {}});
  }
  return terms;
}

Terms multiply(const Terms& a, const Terms& b) {
  check_term_count(a.size() * b.size());

  Terms product;
  product.reserve(a.size() * b.size());
  for (const Term& x : a) {
    for (const Term& y : b) {
      if (x.factors.size() + y.factors.size() > max_factors) {
        fail(ErrorKind::unsupported, "a size expression has more than {} factors", max_factors);
      }
      Term& term = product.emplace_back();
      term.coefficient = checked_multiply(x.coefficient, y.coefficient);
      term.factors.reserve(x.factors.size() + y.factors.size());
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
  Sum sum(terms.size());
  for (std::size_t i = 0; i < sorted.size();) {
    const std::vector<Expr>& factors = sorted[i]->factors;
    std::int64_t coefficient = 0;
    for (; i < sorted.size() && sorted[i]->factors == factors; ++i) {
      coefficient = checked_add(coefficient, sorted[i]->coefficient);
    }

    if (factors.empty()) {
      constant = coefficient;
    } else if (coefficient != 0) {
      sum.add(coefficient, factors.size() == 1 ? factors[0] : make_node(Kind::product, factors));
    }
  }
  return std::move(sum).finish(constant);
}

Expr add_multiple(const Expr& a, std::int64_t scale, const Expr& b) {
  const std::span<const Expr> left = monomials_of(a);
  const std::span<const Expr> right = monomials_of(b);
  const auto scaled = [&](std::size_t j) { return checked_multiply(scale, coefficient_of(b, j)); };

  Sum sum(left.size() + right.size());
  for (std::size_t i = 0, j = 0; i < left.size() || j < right.size();) {
    if (i < left.size() && j < right.size() && left[i] == right[j]) {
      sum.add(checked_add(coefficient_of(a, i), scaled(j++)), left[i]);
      ++i;
    } else if (j == right.size() ||
               (i < left.size() && std::ranges::lexicographical_compare(
                                       factors_of(left[i]), factors_of(right[j]), precedes))) {
      sum.add(coefficient_of(a, i), left[i]);
      ++i;
    } else {
      sum.add(scaled(j), right[j]);
      ++j;
    }
  }
  return std::move(sum).finish(
      checked_add(constant_term(a), checked_multiply(scale, constant_term(b))));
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
  if (is_monomial(expr)) {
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
