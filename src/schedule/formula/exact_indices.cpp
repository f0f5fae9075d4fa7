#include "schedule/formula/exact_indices.h"

#include <algorithm>
#include <span>

#include "schedule/formula/indexing.h"

namespace braze::schedule {
namespace {

/// A greater number is a hash's or a sentinel, and would rule out 32-bit indices.
constexpr std::int64_t max_literal = 1 << 20;

using Exact = ExactIndices::Exact;

std::optional<Exact> combine(ScalarOp op, std::span<const Exact> operands) {
  const auto& [a, a_span, a_operations] = operands.front();
  const auto& [b, b_span, b_operations] = operands.back();
  const Expr span = max(a_span, b_span);

  using enum ScalarOp;
  switch (op) {
    case neg:
      return Exact{-a, span};
    case abs:
      return Exact{sym::max(a, -a), span};
    case add:
      return Exact{a + b, a_span + b_span};
    case sub:
      return Exact{a - b, a_span + b_span};
    case mul:
      return is_size(a) || is_size(b) ? std::optional(Exact{a * b, sym::max(a_span * b_span, span)})
                                      : std::nullopt;
    case min:
      return Exact{sym::min(a, b), span};
    case max:
      return Exact{sym::max(a, b), span};
    case floor_div:
      return is_size(b) ? std::optional(Exact{a / b, span}) : std::nullopt;
    case trunc_mod:
      return a.bounds().lower >= 0 && b.bounds().lower >= 0 ? combine(floor_mod, operands)
                                                            : std::nullopt;
    case floor_mod:
      // An expression's remainder by 0 would be the dividend.
      return is_size(b) ? std::optional(Exact{a % sym::select(sym::equal(b, 0), 1, b), span})
                        : std::nullopt;
    case equal:
      return Exact{sym::equal(a, b), span};
    case not_equal:
      return Exact{sym::not_equal(a, b), span};
    case less:
      return Exact{sym::less(a, b), span};
    case less_equal:
      return Exact{sym::less_equal(a, b), span};
    case select:
      return Exact{sym::select(a, operands[1].value, b), sym::max(span, operands[1].span)};
    default:
      return std::nullopt;
  }
}

}  // namespace

bool is_exact_on_indices(ScalarOp op) {
  const std::vector ones(info(op).arity, Exact{1, 1});
  return combine(op, ones).has_value();
}

std::optional<Exact> ExactIndices::of(TermId id) {
  if (const auto found = known_.find(id); found != known_.end()) {
    return found->second;
  }
  std::optional<Exact> exact = derive(formula_[id]);
  return known_[id] = std::move(exact);
}

std::optional<Exact> ExactIndices::derive(const Term& term) {
  if (const auto* literal = term.as<Literal>(); literal != nullptr && term.type == i64) {
    const auto value = static_cast<std::int64_t>(literal->value.bits());
    return -max_literal <= value && value <= max_literal
               ? std::optional(Exact{value, std::abs(value)})
               : std::nullopt;
  }
  const auto* apply = term.as<Apply>();
  if (apply == nullptr || formula_[term.operands.back()].type != i64) {
    return std::nullopt;
  }

  std::vector<Exact> operands;
  int operations = 1;
  for (const TermId operand : term.operands) {
    const std::optional<Exact> exact = of(operand);
    if (!exact) {
      return std::nullopt;
    }
    operations += operands.emplace_back(*exact).operations;
  }

  std::optional<Exact> exact =
      operations <= max_index_operations ? combine(apply->op, operands) : std::nullopt;
  if (!exact || exact->span.bounds().lower > max_narrow_span) {
    return std::nullopt;
  }
  exact->operations = operations;
  return exact;
}

}  // namespace braze::schedule
