#include "schedule/formula/placement.h"

#include <algorithm>
#include <utility>

#include "schedule/formula/indexing.h"

namespace braze::schedule {

Formula at_position(const Anchored::Part& part, PartLayout layout, const Expr& position,
                    const sym::Facts& inside) {
  Formula formula = part.*layout;
  std::vector<Expr> indices;
  std::vector<Expr> extents;
  for (const Axis& axis : std::exchange(formula.axes, {})) {
    indices.push_back(axis.index);
    extents.push_back(axis.extent);
  }

  const std::vector<Expr> parts = unflatten(position, extents, inside);
  sym::Substitution moved;
  for (std::size_t axis = 0; axis < parts.size(); ++axis) {
    moved[indices[axis]] = parts[axis];
  }

  const Expr own = flatten(indices, extents);
  for (Term& term : formula.terms) {
    if (auto* read = std::get_if<Read>(&term.operation)) {
      read->buffer = part.buffers[read->buffer];
      read->offset = read->offset == own && own != 0 ? position : read->offset;
    }
  }
  for (Write& write : formula.writes) {
    write.buffer = part.buffers[write.buffer];
    write.offset = position;
  }
  map_expressions(formula, [&](const Expr& expr) { return substitute(expr, moved); });
  return formula;
}

PlacedEpilogue epilogue_at(const Anchored& group, PartLayout layout, const Expr& position,
                           const sym::Facts& inside) {
  const Read result{0, position, 1};
  if (!group.epilogue) {
    return {{.terms = {{result, {}, group.type}},
             .writes = {{0, position, 0, true}},
             .buffers = group.buffers},
            0};
  }

  Formula formula = at_position(*group.epilogue, layout, position, inside);
  formula.buffers = group.buffers;
  const auto found = std::ranges::find_if(formula.terms, [](const Term& term) {
    return term.as<Read>() != nullptr && term.as<Read>()->buffer == Anchored::passing;
  });
  found->operation = result;
  const auto id = static_cast<TermId>(found - formula.terms.begin());
  return {std::move(formula), id};
}

}  // namespace braze::schedule
