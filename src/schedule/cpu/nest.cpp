#include "schedule/cpu/nest.h"

#include <algorithm>
#include <array>

#include "schedule/formula/column_axes.h"
#include "schedule/formula/indexing.h"

namespace braze::schedule::cpu {
namespace {

/// Finding a stretch takes a comparison for each pair of breaks.
constexpr std::size_t max_breaks = 6;
/// If their order is known, each stretch can have code of its own instead.
constexpr std::size_t max_ordered_breaks = 256;

std::ptrdiff_t count_bent_terms(const Table& table, const Expr& index) {
  return std::ranges::count_if(table.formula.terms, [&](const Term& term) {
    return std::ranges::any_of(expressions_of(term),
                               [&](const Expr& expr) { return bends(expr, index); });
  });
}

/// Whether the expression is known before the first element of a segment is read.
bool is_fixed_in_segment(const Expr& expr) {
  return std::ranges::all_of(symbols_of(expr), [](const Expr& symbol) {
    return !symbol.name().starts_with('$') || symbol == row_index() || symbol == segment_index();
  });
}

/// A comparison that changes once along a segment.
struct Change {
  Expr comparison;
  Expr column;
  /// Whether it holds from that column on, or else before it.
  bool begins;
  /// Whether it is on an axis further out than the last of those that make the columns.
  bool is_outer;
};

/// The column, or its quotient by a size, if the sum has such a term.
Expr position_in(const Expr& sum) {
  const auto found = std::ranges::find_if(sum.operands(), [](const Expr& term) {
    return term.kind() == sym::Kind::floor_div && term.operands()[0] == column_index() &&
           is_size(term.operands()[1]);
  });
  return found != sum.operands().end() ? *found : column_index();
}

void find_changes(const Expr& expr, std::vector<Change>& changes) {
  if (std::ranges::count(changes, expr, &Change::comparison) != 0) {
    return;
  }
  if (expr.kind() == sym::Kind::less_equal) {
    const Expr slack = expr.operands()[1] - expr.operands()[0];
    const Expr position = position_in(slack);
    const bool is_outer = position != column_index();
    for (const bool begins : {true, false}) {
      const Expr place = begins ? position - slack : position + slack + 1;
      if (is_fixed_in_segment(place)) {
        changes.push_back(
            {expr, is_outer ? place * position.operands()[1] : place, begins, is_outer});
        return;
      }
    }
  }
  for (const Expr& part : expr.operands()) {
    find_changes(part, changes);
  }
}

/// Whether their order could be told, and they are now in it.
bool put_in_order(std::vector<Expr>& breaks) {
  const auto precedes = [](const Expr& a, const Expr& b) { return (b - a).bounds().lower >= 0; };
  for (auto next = breaks.begin(); next != breaks.end(); ++next) {
    for (auto place = next; place != breaks.begin() && !precedes(place[-1], *place); --place) {
      if (!precedes(*place, place[-1])) {
        return false;
      }
      std::iter_swap(place - 1, place);
    }
  }
  return true;
}

/// Stretches start anywhere, so this is done only if it leaves the table regular.
Nest with_breaks(Nest nest) {
  std::vector<Change> changes;
  for (const Term& term : nest.table.formula.terms) {
    for (const Expr& expr : expressions_of(term)) {
      find_changes(expr, changes);
    }
  }
  Nest cut = nest;
  for (const Change& change : changes) {
    if (std::ranges::count(cut.breaks, change.column) == 0) {
      cut.breaks.push_back(change.column);
    }
  }

  cut.has_ordered_breaks = cut.breaks.size() <= max_ordered_breaks && put_in_order(cut.breaks);

  // A few conditions on an outer axis cost less if that makes the rows.
  const bool pays = cut.has_many_breaks()
                        ? cut.has_ordered_breaks
                        : !changes.empty() && std::ranges::none_of(changes, &Change::is_outer);
  if (!pays) {
    return nest;
  }

  sym::Substitution frozen;
  for (const auto& [comparison, column, begins, is_outer] : changes) {
    const Expr is_past =
        less(std::ranges::find(cut.breaks, column) - cut.breaks.begin(), stretch_number());
    frozen[comparison] = !cut.has_many_breaks()
                             ? substitute(comparison, {{column_index(), stretch_start()}})
                         : begins ? is_past
                                  : negation(is_past);
  }
  map_expressions(cut.table.formula, [&](const Expr& expr) { return substitute(expr, frozen); });
  return is_regular(cut.table, column_index()) ? cut : nest;
}

/// Collapses more and more of the last axes that are alike into one, for as long as no more terms
/// need a division for it. `nest_from` is handed the first axis to collapse.
Nest longest_run(const Formula& formula, const Expr& along,
                 const std::function<Nest(std::size_t)>& nest_from) {
  std::size_t first = std::max<std::size_t>(formula.axes.size(), 1) - 1;
  Nest best = nest_from(first);
  for (; first > 0 && formula.axes[first - 1].reduced == formula.axes.back().reduced; --first) {
    Nest longer = nest_from(first - 1);
    if (count_bent_terms(longer.table, along) > count_bent_terms(best.table, along)) {
      break;
    }
    best = std::move(longer);
  }
  return best;
}

}  // namespace

bool Nest::has_many_breaks() const {
  return breaks.size() > max_breaks;
}

Nest make_nest(const Formula& formula, const std::function<Role(std::size_t)>& role_of) {
  const std::array flat = {outer_index(), row_index(), segment_index(), column_index()};
  std::array<Expr, flat.size()> totals;
  sym::Substitution indices;
  for (std::size_t role = 0; role < flat.size(); ++role) {
    std::vector<Expr> symbols;
    std::vector<Expr> extents;
    for (std::size_t axis = 0; axis < formula.axes.size(); ++axis) {
      if (role_of(axis) == static_cast<Role>(role)) {
        symbols.push_back(formula.axes[axis].index);
        extents.push_back(formula.axes[axis].extent);
      }
    }

    const std::vector<Expr> parts = unflatten(flat[role], extents);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      indices[symbols[i]] = parts[i];
    }
    totals[role] = product(extents);
  }

  Formula nested = formula;
  map_expressions(nested, [&](const Expr& expr) { return substitute(expr, indices); });

  // A table knows that a term varies along its row by the column that the term mentions.
  Formula analysed = nested;
  if (totals[2] != 1) {
    const sym::Substitution as_column = {{segment_index(), column_index() * column_index()}};
    map_expressions(analysed, [&](const Expr& expr) { return substitute(expr, as_column); });
    analysed.writes = nested.writes;
  }
  Table table = make_table(std::move(analysed), totals[1], totals[3]);
  table.formula = std::move(nested);
  return {std::move(table), totals[0], totals[2]};
}

Nest along_rows(const Formula& formula) {
  return longest_run(formula, column_index(), [&](std::size_t first) {
    return with_breaks(make_nest(formula, [&](std::size_t axis) {
      const bool reduced = formula.axes[axis].reduced;
      const bool is_inner = axis >= first && reduced == formula.reduces();
      return is_inner ? Role::column : reduced ? Role::segment : Role::row;
    }));
  });
}

Nest across_rows(const Formula& formula) {
  return longest_run(formula, row_index(), [&](std::size_t first) {
    return make_nest(formula, [&](std::size_t axis) {
      return formula.axes[axis].reduced ? Role::column : axis >= first ? Role::row : Role::outer;
    });
  });
}

Nest without_breaks(Nest nest) {
  nest.breaks.clear();
  map_expressions(nest.table.formula, [](const Expr& expr) {
    return substitute(expr, {{stretch_start(), column_index()}});
  });
  return nest;
}

bool is_regular(const Table& table, const Expr& along) {
  return count_bent_terms(table, along) == 0 &&
         std::ranges::none_of(table.formula.writes,
                              [&](const Write& write) { return bends(write.offset, along); });
}

bool is_gathered(const Table& table, TermId id) {
  const auto* read = table.formula[id].as<Read>();
  const Expr column = column_index();
  return table.formula[id].as<Check>() != nullptr ||
         (read != nullptr && mentions(read->offset, column) &&
          mentions(read->offset - column, column));
}

bool is_stream(const Nest& nest, TermId id, const Expr& along) {
  const Term& term = nest.table.formula[id];
  const auto* read = term.as<Read>();
  if (read == nullptr || !term.operands.empty() || mentions(read->offset - along, along)) {
    return false;
  }
  const Expr other = along == row_index() ? column_index() : row_index();
  return mentions(read->offset, other) || (along == column_index() && nest.table.rows == 1);
}

}  // namespace braze::schedule::cpu
