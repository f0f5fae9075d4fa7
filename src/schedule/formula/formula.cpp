#include "schedule/formula/formula.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/format.h"
#include "base/overloaded.h"

namespace braze::schedule {
namespace {

template <typename TermType, typename Visit>
void visit_expressions(TermType& term, Visit visit) {
  if (auto* index = std::get_if<Index>(&term.operation)) {
    visit(index->value);
  } else if (auto* read = std::get_if<Read>(&term.operation)) {
    visit(read->offset);
    visit(read->condition);
  } else if (auto* check = std::get_if<Check>(&term.operation)) {
    visit(check->limit);
    visit(check->condition);
  }
}

std::string_view name_of(Reducer reducer) {
  constexpr std::array names = {
      "sum",         "product",           "max",           "min",    "log_sum",
      "max_exp_sum", "max_quick_exp_sum", "mean_variance", "argmax", "argmin"};
  return names.at(static_cast<int>(reducer));
}

std::string describe(const Term& term) {
  const auto where = [](const Expr& condition) {
    return condition == 1 ? "" : braze::format(" if {}", condition);
  };

  const std::string operation = match(
      term.operation, [](const Literal& literal) { return to_string(literal.value); },
      [](const Index& index) { return braze::format("index {}", index.value); },
      [&](const Read& read) {
        return braze::format("b{}[{}]{}", read.buffer, read.offset, where(read.condition));
      },
      [](const Apply& apply) {
        return (apply.is_approximate ? "approximate " : "") + to_string(apply.op);
      },
      [&](const Check& check) {
        return braze::format("check {} < {}{}", check.symbol, check.limit, where(check.condition));
      },
      [&](const Reduce& reduce) {
        return braze::format("reduce {}.{}", name_of(reduce.reducer), reduce.part);
      },
      [&](const Scan& scan) { return braze::format("scan {}", name_of(scan.reducer)); });
  return braze::format("{} = {}{}", term.type, operation, join(term.operands, "", [](TermId id) {
                         return " t" + std::to_string(id);
                       }));
}

}  // namespace

ScalarOp operation_of(Reducer reducer) {
  switch (reducer) {
    case Reducer::sum:
      return ScalarOp::add;
    case Reducer::product:
      return ScalarOp::mul;
    case Reducer::max:
      return ScalarOp::max;
    case Reducer::min:
      return ScalarOp::min;
    case Reducer::log_sum:
    case Reducer::exponentials:
    case Reducer::approximate_exponentials:
    case Reducer::moments:
    case Reducer::first_max:
    case Reducer::first_min:
      break;
  }
  fail_internal("this reducer is no single operation");
}

bool Formula::reduces() const {
  return std::ranges::any_of(axes, &Axis::reduced);
}

std::optional<TermId> Formula::scan() const {
  const auto found =
      std::ranges::find_if(terms, [](const Term& term) { return term.as<Scan>() != nullptr; });
  return found == terms.end() ? std::nullopt : std::optional<TermId>(found - terms.begin());
}

TermId TermTable::add(Term term) {
  const auto [entry, is_new] = known_.try_emplace(describe(term), formula_.terms.size());
  if (is_new) {
    formula_.terms.push_back(std::move(term));
  }
  return entry->second;
}

TermId TermTable::apply(ScalarOp op, std::vector<TermId> operands, bool is_approximate) {
  const DType type =
      info(op).rule == TypeRule::comparison ? boolean : formula_[operands.back()].type;
  return add({Apply{op, is_approximate}, std::move(operands), type});
}

TermId TermTable::cast(TermId value, DType type) {
  const Term& term = formula_[value];
  if (term.type == type) {
    return value;
  }
  if (const auto* constant = term.as<Literal>()) {
    return literal(constant->value.cast(type));
  }

  // Widening a 16-bit float loses nothing, so data that is only moved is never converted.
  const auto* apply = term.as<Apply>();
  if (apply != nullptr && apply->op == ScalarOp::cast && term.type == f32 && is_half(type) &&
      formula_[term.operands[0]].type == type) {
    return term.operands[0];
  }
  return add({Apply{ScalarOp::cast}, {value}, type});
}

void map_expressions(Term& term, const std::function<Expr(const Expr&)>& replace) {
  visit_expressions(term, [&](Expr& expr) { expr = replace(expr); });
}

void map_expressions(Formula& formula, const std::function<Expr(const Expr&)>& replace) {
  const auto update = [&](Expr& expr) { expr = replace(expr); };
  for (Axis& axis : formula.axes) {
    update(axis.extent);
  }
  for (Term& term : formula.terms) {
    map_expressions(term, replace);
  }
  for (Write& write : formula.writes) {
    update(write.offset);
  }
  std::ranges::for_each(formula.spans, update);
  if (formula.sort) {
    update(formula.sort->count);
  }
  if (formula.suppress) {
    update(formula.suppress->sets);
    update(formula.suppress->limit);
  }
}

std::string kernel_name(std::string family, const Formula& formula) {
  constexpr std::size_t most_words = 4;
  std::vector<std::string_view> words;
  for (const Term& term : formula.terms) {
    const std::string_view word = match(
        term.operation, [](const Reduce& reduce) { return name_of(reduce.reducer); },
        [](const Scan& scan) { return name_of(scan.reducer); },
        [](const Apply& apply) { return info(apply.op).costly ? info(apply.op).name : ""; },
        [](const Check&) { return std::string_view("lookup"); },
        [](const auto&) { return std::string_view(); });
    if (!word.empty() && words.size() < most_words && std::ranges::count(words, word) == 0) {
      family += format("_{}", words.emplace_back(word));
    }
  }
  return family;
}

std::vector<Expr> expressions_of(const Term& term) {
  std::vector<Expr> found;
  visit_expressions(term, [&](const Expr& expr) { found.push_back(expr); });
  return found;
}

std::vector<Expr> all_expressions(const Formula& formula) {
  std::vector<Expr> all;
  for (const Term& term : formula.terms) {
    std::ranges::copy(expressions_of(term), std::back_inserter(all));
  }
  for (const Write& write : formula.writes) {
    all.push_back(write.offset);
  }
  return all;
}

Formula rewrite_terms(const Formula& formula, const Replace& replace) {
  Formula result = formula;
  result.terms.clear();
  TermTable table(result);

  std::vector<std::optional<TermId>> made(formula.terms.size());
  const Remake remake = [&](TermId id) {
    if (!made[id]) {
      made[id] = replace(id, table, remake);
    }
    if (!made[id]) {
      Term term = formula[id];
      std::ranges::transform(term.operands, term.operands.begin(), std::cref(remake));
      made[id] = table.add(std::move(term));
    }
    return *made[id];
  };

  for (Write& write : result.writes) {
    write.value = remake(write.value);
  }
  if (result.scatter) {
    result.scatter->check = remake(result.scatter->check);
  }
  return result;
}

std::string to_string(const Formula& formula) {
  std::string text;
  for (const Expr& size : formula.sizes) {
    text += braze::format("size {} in {}..{} by {}\n", size, size.bounds().lower,
                          size.bounds().upper, size.divisor());
  }
  text += braze::format("spans {}\nbuffers {}\n", join(formula.spans), join(formula.buffers));
  for (const Axis& axis : formula.axes) {
    text += braze::format("{} {} < {}\n", axis.reduced ? "reduce" : "for", axis.index, axis.extent);
  }
  for (std::size_t id = 0; id < formula.terms.size(); ++id) {
    text += braze::format("  t{}: {}\n", id, describe(formula.terms[id]));
  }
  for (const Write& write : formula.writes) {
    text += braze::format("  b{}[{}] = t{}\n", write.buffer, write.offset, write.value);
  }
  if (const auto& scatter = formula.scatter) {
    text += braze::format("  at t{} by {}\n", scatter->check,
                          scatter->op ? to_string(*scatter->op) : "replacing");
  }
  if (const auto& sort = formula.sort) {
    text += braze::format("  first {} {}\n", sort->count, sort->descending ? "down" : "up");
  }
  if (const auto& suppress = formula.suppress) {
    text += braze::format("  at most {} in each of {}\n", suppress->limit, suppress->sets);
  }
  return text;
}

}  // namespace braze::schedule
