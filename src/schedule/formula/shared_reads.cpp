#include "schedule/formula/shared_reads.h"

#include <algorithm>
#include <map>

#include "symbolic/facts.h"

namespace braze::schedule {
namespace {

using Element = std::pair<int, sym::Fingerprint>;

bool one_always_holds(const std::vector<Expr>& conditions) {
  sym::Facts so_far_none;
  return std::ranges::any_of(conditions, [&](const Expr& condition) {
    const Expr rest = so_far_none.simplify(condition);
    if (rest != 1) {
      so_far_none.assume(negation(rest));
    }
    return rest == 1;
  });
}

/// A gather's conditions keep it inside its tensor.
const Read* plain_read(const Term& term) {
  return term.operands.empty() ? term.as<Read>() : nullptr;
}

}  // namespace

Formula with_shared_reads(Formula formula) {
  std::map<Element, std::vector<Expr>> conditions;
  for (const Term& term : formula.terms) {
    if (const Read* read = plain_read(term)) {
      conditions[{read->buffer, read->offset.fingerprint()}].push_back(read->condition);
    }
  }
  std::erase_if(conditions, [](const auto& each) {
    return each.second.size() == 1 || !one_always_holds(each.second);
  });
  if (conditions.empty() || formula.scatter) {
    return formula;
  }

  return rewrite_terms(formula, [&](TermId id, TermTable& terms, const Remake&) {
    const Read* read = plain_read(formula[id]);
    return read != nullptr && conditions.contains({read->buffer, read->offset.fingerprint()})
               ? std::optional(
                     terms.add({Read{read->buffer, read->offset, 1}, {}, formula[id].type}))
               : std::nullopt;
  });
}

}  // namespace braze::schedule
