#include "schedule/attention/ranges.h"

#include <algorithm>
#include <optional>

#include "symbolic/polynomial.h"

namespace braze::schedule::attention {
namespace {

using sym::Kind;

bool is_positive_constant_of(const Expr& divisor, const Expr& variable) {
  return !mentions(divisor, variable) && divisor.bounds().lower >= 1;
}

class Solver {
 public:
  explicit Solver(Expr columns) : columns_(std::move(columns)) {}

  Visibility where(const Expr& condition) const {
    const std::span<const Expr> operands = condition.operands();
    if (!mentions(condition, column_index())) {
      return exactly(0, condition * columns_);
    }
    switch (condition.kind()) {
      case Kind::less_equal:
        return not_negative(operands[1] - operands[0]);
      case Kind::equal:
        return joined(not_negative(operands[1] - operands[0]),
                      not_negative(operands[0] - operands[1]), true);
      case Kind::all:
      case Kind::any: {
        Visibility so_far = where(operands[0]);
        for (const Expr& operand : operands.subspan(1)) {
          so_far = joined(so_far, where(operand), condition.kind() == Kind::all);
        }
        return so_far;
      }
      default:
        return unknown();
    }
  }

 private:
  Visibility unknown() const { return {{0, columns_}, {0, 0}}; }

  static Visibility exactly(const Expr& begin, const Expr& end) {
    return {{begin, end}, {begin, end}};
  }

  static Visibility joined(const Visibility& a, const Visibility& b, bool needs_both) {
    if (needs_both) {
      return {intersection(a.possible, b.possible), intersection(a.certain, b.certain)};
    }
    const auto hull = [](const ColumnRange& x, const ColumnRange& y) {
      return ColumnRange{min(x.begin, y.begin), max(x.end, y.end)};
    };
    // Of two that may have a gap between them, a window is likelier to be long than a few columns.
    const bool have_no_gap = a.certain.begin == b.certain.begin || a.certain.end == b.certain.end;
    return {hull(a.possible, b.possible), have_no_gap ? hull(a.certain, b.certain)
                                          : mentions(a.certain.begin, row_index()) ? a.certain
                                                                                   : b.certain};
  }

  Visibility not_negative(const Expr& slack) const {
    if (!mentions(slack, column_index())) {
      return where(sym::less_equal(0, slack));
    }
    sym::Terms varying = terms_of(slack);
    std::erase_if(varying,
                  [](const sym::Term& term) { return !mentions(term.expr(), column_index()); });

    for (const auto& [scale, factors] : varying) {
      const Expr& atom = factors[0];
      if (factors.size() == 1 && (atom.kind() == Kind::min || atom.kind() == Kind::max)) {
        const Expr rest = slack - scale * atom;
        Visibility so_far = not_negative(rest + scale * atom.operands()[0]);
        for (const Expr& operand : atom.operands().subspan(1)) {
          so_far = joined(so_far, not_negative(rest + scale * operand),
                          (atom.kind() == Kind::min) == (scale > 0));
        }
        return so_far;
      }
    }
    if (varying.size() != 1 || varying[0].factors.size() != 1) {
      return unknown();
    }

    // The atom is at least `limit`, or else below it.
    const std::int64_t scale = varying[0].coefficient;
    const Expr atom = varying[0].factors[0];
    const Expr rest = slack - scale * atom;
    const Expr limit = scale > 0 ? ceil_div(-rest, scale) : rest / -scale + 1;
    if (atom == column_index()) {
      return scale > 0 ? exactly(max(limit, 0), columns_) : exactly(0, min(limit, columns_));
    }
    if (atom.kind() == Kind::floor_div &&
        is_positive_constant_of(atom.operands()[1], column_index())) {
      const Expr excess = atom.operands()[0] - limit * atom.operands()[1];
      return not_negative(scale > 0 ? excess : -excess - 1);
    }
    return unknown();
  }

  const Expr columns_;
};

/// 1 if it never falls from one row to the next, -1 if it never rises, and 0 if it is constant.
std::optional<int> direction_of(const Expr& expr) {
  if (expr == row_index() || !mentions(expr, row_index())) {
    return expr == row_index() ? 1 : 0;
  }
  const std::span<const Expr> operands = expr.operands();
  const Kind kind = expr.kind();
  const bool follows_operands =
      kind == Kind::sum || kind == Kind::min || kind == Kind::max || kind == Kind::less_equal ||
      kind == Kind::all || kind == Kind::any ||
      (kind == Kind::floor_div && is_positive_constant_of(operands[1], row_index())) ||
      (kind == Kind::product &&
       std::ranges::all_of(operands, [](const Expr& each) { return each.bounds().lower >= 0; }));
  if (!follows_operands) {
    return std::nullopt;
  }

  int direction = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const bool opposes =
        kind == Kind::sum ? expr.coefficients()[i] < 0 : kind == Kind::less_equal && i == 0;
    const std::optional<int> own = direction_of(operands[i]);
    if (!own || (opposes ? -*own : *own) * direction < 0) {
      return std::nullopt;
    }
    direction = direction != 0 ? direction : opposes ? -*own : *own;
  }
  return direction;
}

/// Its least value over the rows, or with those swapped its greatest.
Expr least_of(const Expr& expr, const Expr& first, const Expr& last, const Expr& if_unknown) {
  const std::optional<int> direction = direction_of(expr);
  return direction ? substitute(expr, {{row_index(), *direction > 0 ? first : last}}) : if_unknown;
}

}  // namespace

ColumnRange intersection(const ColumnRange& a, const ColumnRange& b) {
  return {max(a.begin, b.begin), min(a.end, b.end)};
}

Visibility solve_for_columns(const Expr& condition, const Expr& columns) {
  return Solver(columns).where(condition);
}

ColumnRange of_any_row(const ColumnRange& range, const Expr& first, const Expr& last,
                       const Expr& columns) {
  return {least_of(range.begin, first, last, 0), least_of(range.end, last, first, columns)};
}

ColumnRange of_every_row(const ColumnRange& range, const Expr& first, const Expr& last,
                         const Expr& columns) {
  return {least_of(range.begin, last, first, columns), least_of(range.end, first, last, 0)};
}

}  // namespace braze::schedule::attention
