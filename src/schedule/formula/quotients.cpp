// With r the rounded 1 / d and q the rounded x * r, one correction by the residual gives the
// rounded x / d (Brisebarre, Muller and Raina, 2004). That fails only where the residual
// underflows.
#include "schedule/formula/quotients.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "schedule/formula/table.h"

namespace braze::schedule {
namespace {

using enum ScalarOp;

constexpr std::int64_t sign_bit = 0x80000000;
constexpr std::int64_t exponent_bits = 0x7f800000;

/// Far above the quotients whose residuals underflow.
constexpr double least_threshold = 0x1p-64;

/// For each term, whether its readers do not mind the last bit of a value below the threshold.
std::vector<bool> find_coarse_terms(const Formula& formula) {
  const auto is_threshold = [&](TermId id) {
    const auto* literal = formula[id].as<Literal>();
    return literal != nullptr && std::abs(literal->value.as_double()) >= least_threshold;
  };

  std::vector<bool> is_coarse(formula.terms.size(), true);
  for (const Write& write : formula.writes) {
    is_coarse[write.value] = false;
  }
  for (auto id = static_cast<TermId>(formula.terms.size()); id-- > 0;) {
    const Term& term = formula[id];
    bool forgives = false;
    if (const auto* apply = term.as<Apply>()) {
      const ScalarOp op = apply->op;
      forgives = op == round || (op == cast && (is_integer(term.type) || is_fp8(term.type))) ||
                 (op == less && std::ranges::any_of(term.operands, is_threshold)) ||
                 (is_coarse[id] && (op == abs || op == min || op == max || op == select));
    }
    for (const TermId operand : term.operands) {
      is_coarse[operand] = is_coarse[operand] && forgives;
    }
  }
  return is_coarse;
}

/// The signed power of two that takes the divisor to [0.5, 1), as far as f32 reaches.
TermId normalizer_of(TermTable& terms, TermId divisor) {
  const auto number = [&](double value) { return terms.literal(Scalar::from_double(f32, value)); };
  const auto bits_of = [&](TermId value, std::int64_t mask) {
    return terms.apply(bit_and, {terms.add({Apply{bitcast}, {value}, u32}),
                                 terms.literal(Scalar::from_integer(u32, mask))});
  };

  const TermId size = terms.apply(max, {terms.apply(abs, {divisor}), number(0x1p-126)});
  const TermId power = bits_of(terms.apply(min, {size, number(0x1p125)}), exponent_bits);
  const TermId bits = terms.apply(bit_or, {power, bits_of(divisor, sign_bit)});
  return terms.apply(div, {number(0.5), terms.add({Apply{bitcast}, {bits}, f32})});
}

TermId quotient(TermTable& terms, TermId dividend, TermId divisor) {
  const TermId normalizer = normalizer_of(terms, divisor);
  const TermId x = terms.apply(mul, {dividend, normalizer});
  const TermId d = terms.apply(mul, {divisor, normalizer});
  const TermId reciprocal = terms.apply(div, {terms.literal(Scalar::from_double(f32, 1)), d});

  // These signs keep that of a zero.
  const TermId guess = terms.apply(mul, {x, reciprocal});
  const TermId excess = terms.apply(fma, {guess, d, terms.apply(neg, {x})});
  const TermId exact = terms.apply(fma, {terms.apply(neg, {excess}), reciprocal, guess});
  // With a zero or an infinity the correction is NaN, and the guess is right.
  return terms.apply(select, {terms.apply(equal, {exact, exact}), exact, guess});
}

}  // namespace

Formula with_row_divisors_inverted(const Formula& formula) {
  const std::vector<bool> is_coarse = find_coarse_terms(formula);
  const auto is_candidate = [&](TermId id) {
    const auto* apply = formula[id].as<Apply>();
    return apply != nullptr && apply->op == div && !apply->is_approximate &&
           formula[id].type == f32 && is_coarse[id];
  };
  bool has_any = false;
  for (TermId id = 0; id < std::ssize(formula.terms); ++id) {
    has_any = has_any || is_candidate(id);
  }
  if (!has_any) {
    return formula;
  }

  const std::vector<bool> varies = by_reduction(formula).varies;
  return rewrite_terms(formula, [&](TermId id, TermTable& terms, const Remake& remake) {
    const std::vector<TermId>& operands = formula[id].operands;
    return is_candidate(id) && varies[id] && !varies[operands[1]]
               ? std::optional(quotient(terms, remake(operands[0]), remake(operands[1])))
               : std::nullopt;
  });
}

}  // namespace braze::schedule
