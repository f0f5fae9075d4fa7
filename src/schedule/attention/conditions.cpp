#include "schedule/attention/conditions.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/format.h"
#include "schedule/formula/table.h"

namespace braze::schedule::attention {
namespace {

/// Numbers up to this leave room for sums and products that neither wrap nor overflow.
constexpr std::int64_t largest_literal = std::int64_t{1} << 24;
/// Every float type has the integers up to this, and every integer type but bool those from 0.
constexpr std::int64_t largest_in_any_type = 127;
/// No tile has more rows or columns.
constexpr std::int64_t tile_margin = 256;

}  // namespace

bool involves(const Formula& formula, TermId id, const std::function<bool(const Term&)>& test) {
  std::vector<bool> is_needed(id + 1);
  for (is_needed[id] = true; id >= 0; --id) {
    if (is_needed[id]) {
      if (test(formula[id])) {
        return true;
      }
      std::ranges::for_each(formula[id].operands, [&](TermId each) { is_needed[each] = true; });
    }
  }
  return false;
}

bool varies_with(const Formula& formula, TermId id, const Expr& index) {
  return involves(formula, id, [&](const Term& term) {
    return std::ranges::any_of(expressions_of(term),
                               [&](const Expr& expr) { return mentions(expr, index); });
  });
}

bool depends_on_products(const Formula& formula, TermId id) {
  return involves(formula, id, [](const Term& term) {
    return term.as<Read>() != nullptr && term.as<Read>()->buffer < 0;
  });
}

std::optional<Expr> Conditions::expression_of(TermId id) {
  if (const auto known = known_.find(id); known != known_.end()) {
    return known->second;
  }

  std::optional<Expr> found = translate(id);
  const DType type = formula_[id].type;
  if (found && type != i64 && type != i32) {
    const sym::Interval range = found->bounds();
    found = range.lower >= 0 && range.upper <= largest_in_any_type ? found : std::nullopt;
  }
  const auto varies = [&](const Expr& index) { return varies_with(formula_, id, index); };
  if (!found && (type == i64 || type == i32) &&
      std::ranges::none_of(std::array{attention_head(), row_index(), column_index()}, varies)) {
    found = sym::symbol(braze::format("$integer{}", id), {});
    unbounded_[*found] = id;
  }
  return known_[id] = found;
}

bool Conditions::is_unbounded(const Expr& expr) const {
  return std::ranges::any_of(symbols_of(expr), [&](auto& one) { return unbounded_.contains(one); });
}

std::optional<Expr> Conditions::translate(TermId id) {
  const Term term = formula_[id];
  if (const auto* literal = term.as<Literal>()) {
    const double number = literal->value.as_double();
    return std::abs(number) <= largest_literal && number == std::floor(number)
               ? std::optional<Expr>(static_cast<std::int64_t>(number))
               : std::nullopt;
  }
  if (const auto* index = term.as<Index>()) {
    return term.operands.empty() ? std::optional(index->value) : std::nullopt;
  }
  const auto* operation = term.as<Apply>();
  if (operation == nullptr) {
    return std::nullopt;
  }

  std::vector<Expr> operands;
  for (const TermId operand : term.operands) {
    const std::optional<Expr> known = expression_of(operand);
    if (!known) {
      return std::nullopt;
    }
    operands.push_back(*known);
  }

  // Arithmetic on lengths alone is one more length, so that a comparison has only one.
  const bool has_length =
      std::ranges::any_of(operands, [&](const Expr& each) { return is_unbounded(each); });
  if (has_length && term.type != boolean && !varies_with(formula_, id, row_index()) &&
      !varies_with(formula_, id, column_index())) {
    return std::nullopt;
  }
  return apply(operation->op, operands, term.type);
}

std::optional<Expr> Conditions::apply(ScalarOp op, const std::vector<Expr>& operands, DType type) {
  const Expr& a = operands.front();
  const Expr& b = operands.back();
  const auto only_if = [](bool holds, const auto& make) {
    return holds ? std::optional<Expr>(make()) : std::nullopt;
  };
  const bool divides = b.bounds().lower >= 1;

  switch (op) {
    case ScalarOp::cast:
      return type == boolean ? compare(ScalarOp::not_equal, a) : a;
    case ScalarOp::neg:
      return -a;
    case ScalarOp::abs:
      return max(a, -a);
    case ScalarOp::add:
      return a + b;
    case ScalarOp::sub:
      return a - b;
    case ScalarOp::mul:
      return only_if((a.constant() && b.kind() != sym::Kind::sum && !b.constant()) ||
                         (b.constant() && a.kind() != sym::Kind::sum && !a.constant()),
                     [&] { return a * b; });
    case ScalarOp::floor_div:
    case ScalarOp::trunc_div:
      return only_if(divides && (op == ScalarOp::floor_div || a.bounds().lower >= 0),
                     [&] { return a / b; });
    case ScalarOp::floor_mod:
      return only_if(divides, [&] { return a % b; });
    case ScalarOp::max:
      return type == boolean ? sym::any_of(operands) : max(a, b);
    case ScalarOp::min:
      return type == boolean ? both(a, b) : min(a, b);
    case ScalarOp::bit_not:
      return only_if(type == boolean, [&] { return negation(a); });
    case ScalarOp::bit_and:
      return only_if(type == boolean, [&] { return both(a, b); });
    case ScalarOp::bit_or:
      return only_if(type == boolean, [&] { return sym::any_of(operands); });
    case ScalarOp::select:
      return type == boolean ? sym::any_of({both(a, operands[1]), both(negation(a), b)})
                             : select(a, operands[1], b);
    default:
      return info(op).rule == TypeRule::comparison ? compare(op, a - b) : std::nullopt;
  }
}

std::optional<Expr> Conditions::compare(ScalarOp op, const Expr& difference) {
  Expr bounded = difference;
  std::vector<Expr> integers = symbols_of(difference);
  std::erase_if(integers, [&](const Expr& symbol) { return !unbounded_.contains(symbol); });
  if (!integers.empty()) {
    const Expr rest = substitute(difference, {{integers[0], 0}});
    const std::optional<Expr> sign = exact_quotient(difference - rest, integers[0]);
    if (integers.size() > 1 || !sign || (*sign != 1 && *sign != -1)) {
      return std::nullopt;
    }
    const Expr symbol = sym::symbol(braze::format("$length{}", lengths_.size()), {});
    lengths_.push_back({symbol, unbounded_.at(integers[0]), magnitude_of(rest) + 1});
    bounded = rest + *sign * symbol;
  }
  return op == ScalarOp::equal       ? equal(bounded, 0)
         : op == ScalarOp::not_equal ? not_equal(bounded, 0)
         : op == ScalarOp::less      ? less(bounded, 0)
                                     : less_equal(bounded, 0);
}

Expr Conditions::magnitude_of(const Expr& expr) const {
  if (expr.operands().empty()) {
    // A checked index stays inside a tensor, whose size is a span already.
    const bool is_checked = !expr.constant() && expr.name().starts_with("$g");
    const auto length = std::ranges::find(lengths_, expr, &Length::symbol);
    return length != lengths_.end()    ? length->bound
           : expr == attention_batch() ? layout_.batch
           : expr == attention_head()  ? layout_.heads
           : expr == row_index()       ? layout_.rows + tile_margin
           : expr == column_index()    ? layout_.columns + tile_margin
           : is_checked                ? 1
                                       : max(expr, -expr);
  }

  const bool is_sum = expr.kind() == sym::Kind::sum;
  const bool is_product = expr.kind() == sym::Kind::product;
  Expr all = is_sum ? std::abs(expr.value()) : 1;
  for (std::size_t i = 0; i < expr.operands().size(); ++i) {
    const Expr part = magnitude_of(expr.operands()[i]);
    all = is_product ? all * part : all + (is_sum ? std::abs(expr.coefficients()[i]) : 1) * part;
  }
  return all;
}

}  // namespace braze::schedule::attention
