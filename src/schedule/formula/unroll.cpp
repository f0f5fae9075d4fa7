#include "schedule/formula/unroll.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

namespace braze::schedule {
namespace {

/// A longer axis fills at least half of the widest vectors by itself.
constexpr int max_short_extent = 7;
/// With so many choices between the parts of a concatenation, most of a vector's work is wasted.
constexpr int least_choices = 3;
/// It bounds the time to compile.
constexpr std::size_t max_terms = 1024;
/// Pairs, points in space, and pixels or quaternions.
constexpr auto usual_extents = {2, 3, 4};
/// A call with fewer elements takes microseconds in any variant.
constexpr int least_shortened_elements = 1 << 14;

Expr step_along(const Expr& expr, const Axis& axis) {
  return substitute(expr, {{axis.index, axis.index + 1}}) - expr;
}

/// Whether the two axes are one to every expression, as they are in a dense tensor.
bool continues(const Formula& formula, const Axis& outer, const Axis& inner) {
  return std::ranges::all_of(all_expressions(formula), [&](const Expr& expr) {
    return step_along(expr, outer) == step_along(expr, inner) * inner.extent;
  });
}

/// Whether some read has its neighbours along the axis, and those along `last` that axis's length
/// apart, as in a pixel's channels on their way to separate planes.
bool is_innermost_of_a_read(const Formula& formula, const Axis& axis, const Axis& last) {
  return std::ranges::any_of(formula.terms, [&](const Term& term) {
    const auto* read = term.as<Read>();
    return read != nullptr && step_along(read->offset, axis) == 1 &&
           step_along(read->offset, last) == axis.extent;
  });
}

std::ptrdiff_t count_choices(const Formula& formula, const Axis& axis) {
  return std::ranges::count_if(formula.terms, [&](const Term& term) {
    const auto* index = term.as<Index>();
    return index != nullptr && term.type == boolean && mentions(index->value, axis.index);
  });
}

/// After how many steps along the axis the expression's divisions by small numbers repeat.
std::int64_t period_of(const Expr& expr, const Axis& axis) {
  std::int64_t period = 1;
  if (expr.kind() == sym::Kind::floor_div || expr.kind() == sym::Kind::mod) {
    const std::int64_t divisor = expr.operands()[1].constant().value_or(0);
    if (const auto step = step_along(expr.operands()[0], axis).constant(); step && divisor > 0) {
      period = divisor / std::gcd(divisor, *step);
    }
  }
  for (const Expr& operand : expr.operands()) {
    period = std::lcm(std::min<std::int64_t>(period, max_unrolled + 1), period_of(operand, axis));
  }
  return period;
}

/// For each axis, how many of its points become one.
class Factors {
 public:
  explicit Factors(const Formula& formula) : formula_(formula), factors_(formula.axes.size(), 1) {}

  std::optional<std::vector<int>> choose() && {
    for (std::size_t axis = 0; axis < factors_.size(); ++axis) {
      if (!formula_.axes[axis].reduced) {
        kept_.push_back(axis);
      } else if (!unroll(axis, extent_of(axis))) {
        return std::nullopt;
      }
    }
    if (kept_.empty()) {
      return std::nullopt;
    }

    while (unroll_last_run()) {
    }
    const Axis& last = formula_.axes[kept_.back()];
    for (const std::size_t axis : std::span(kept_).first(kept_.size() - 1)) {
      if (extent_of(axis) <= max_short_extent &&
          is_innermost_of_a_read(formula_, formula_.axes[axis], last)) {
        unroll(axis, extent_of(axis));
      }
    }

    std::int64_t period = 1;
    for (const Expr& expr : all_expressions(formula_)) {
      period = std::lcm(std::min<std::int64_t>(period, max_unrolled + 1), period_of(expr, last));
    }
    if (period <= max_short_extent && last.extent != period &&
        divisible(last.extent, period) == 1) {
      unroll(kept_.back(), period);
    }
    return copies_ > 1 ? std::optional(std::move(factors_)) : std::nullopt;
  }

 private:
  std::int64_t extent_of(std::size_t axis) const {
    return std::min<std::int64_t>(formula_.axes[axis].extent.constant().value_or(INT32_MAX),
                                  INT32_MAX);
  }

  bool has_room(std::int64_t factor) const {
    return factor > 0 && factor * copies_ <= max_unrolled &&
           factor * copies_ * formula_.terms.size() <= max_terms;
  }

  bool unroll(std::size_t axis, std::int64_t factor) {
    if (!has_room(factor)) {
      return false;
    }
    factors_[axis] = static_cast<int>(factor);
    copies_ *= factors_[axis];
    return true;
  }

  /// The last axes that continue each other, if they are short in all and others remain.
  bool unroll_last_run() {
    std::size_t first = kept_.size() - 1;
    std::int64_t length = extent_of(kept_[first]);
    while (first > 0 && length <= max_short_extent &&
           continues(formula_, formula_.axes[kept_[first - 1]], formula_.axes[kept_[first]])) {
      length *= extent_of(kept_[--first]);
    }
    const bool is_short = length <= max_short_extent ||
                          (first + 1 == kept_.size() &&
                           count_choices(formula_, formula_.axes[kept_[first]]) >= least_choices);
    if (first == 0 || !is_short || !has_room(length)) {
      return false;
    }
    for (; kept_.size() > first; kept_.pop_back()) {
      unroll(kept_.back(), extent_of(kept_.back()));
    }
    return true;
  }

  const Formula& formula_;
  std::vector<int> factors_;
  std::vector<std::size_t> kept_;
  int copies_ = 1;
};

class Unroller {
 public:
  Unroller(const Formula& formula, const std::vector<int>& factors)
      : formula_(formula), result_(formula) {
    result_.axes.clear();
    result_.terms.clear();
    result_.writes.clear();
    for (std::size_t i = 0; i < factors.size(); ++i) {
      if (formula.axes[i].extent != factors[i]) {
        result_.axes.push_back({formula.axes[i].index, formula.axes[i].extent / factors[i]});
      }
    }

    // The copies of one row are neighbours.
    for (const bool reduced : {false, true}) {
      for (std::size_t i = 0; i < factors.size(); ++i) {
        if (formula.axes[i].reduced == reduced && factors[i] > 1) {
          multiply_copies(formula.axes[i], factors[i]);
        }
      }
    }
  }

  Formula run() && {
    for (TermId id = 0; id < std::ssize(formula_.terms); ++id) {
      for (std::size_t copy = 0; copy < copies_.size(); ++copy) {
        copies_[copy].terms.push_back(make(formula_[id], copy));
      }
    }
    for (const Write& write : formula_.writes) {
      for (std::size_t i = 0; i < copies_.size(); i += write.per_element ? 1 : row_length_) {
        const auto& [indices, terms] = copies_[i];
        result_.writes.push_back(
            {write.buffer, substitute(write.offset, indices), terms[write.value], true});
      }
    }
    return std::move(result_);
  }

 private:
  struct Copy {
    sym::Substitution indices;
    /// For each of the old terms.
    std::vector<TermId> terms;
  };

  void multiply_copies(const Axis& axis, int factor) {
    const Expr first = axis.extent == factor ? 0 : axis.index * factor;
    for (Copy& copy : std::exchange(copies_, {})) {
      for (int i = 0; i < factor; ++i) {
        copy.indices[axis.index] = first + i;
        copies_.push_back(copy);
      }
    }
    row_length_ *= axis.reduced ? factor : 1;
  }

  TermId make(Term term, std::size_t copy) {
    if (const auto* reduce = term.as<Reduce>()) {
      std::vector<TermId> parts;
      for (const Copy& each : std::span(copies_).subspan(copy - copy % row_length_, row_length_)) {
        parts.push_back(each.terms[term.operands[0]]);
      }
      for (std::size_t i = 0; i + 1 < parts.size(); i += 2) {
        parts.push_back(table_.apply(operation_of(reduce->reducer), {parts[i], parts[i + 1]}));
      }
      return parts.back();
    }

    map_expressions(term,
                    [&](const Expr& expr) { return substitute(expr, copies_[copy].indices); });
    for (TermId& operand : term.operands) {
      operand = copies_[copy].terms[operand];
    }
    if (const auto* read = term.as<Read>(); read != nullptr && read->condition == 0) {
      return table_.literal(Scalar::from_integer(term.type, 0));
    }
    if (const auto* apply = term.as<Apply>(); apply != nullptr && apply->op == ScalarOp::select) {
      // A concatenation along an unrolled axis needs no choice.
      if (const auto* index = result_[term.operands[0]].as<Index>();
          index != nullptr && index->value.constant()) {
        return term.operands[index->value != 0 ? 1 : 2];
      }
    }
    return table_.add(std::move(term));
  }

  const Formula& formula_;
  Formula result_;
  TermTable table_{result_};
  std::vector<Copy> copies_ = std::vector<Copy>(1);
  std::size_t row_length_ = 1;
};

}  // namespace

std::optional<Formula> unroll_short_axes(const Formula& formula) {
  if (formula.status || formula.scan()) {
    return std::nullopt;
  }
  const std::optional<std::vector<int>> factors = Factors(formula).choose();
  if (!factors) {
    return std::nullopt;
  }
  return rewrite_terms(Unroller(formula, *factors).run(), [](auto&&...) { return std::nullopt; });
}

std::vector<Shortened> with_short_axes(const Formula& formula) {
  const std::size_t rank = formula.axes.size();
  if (rank < 2 || formula.status || formula.terms.size() * std::max(usual_extents) > max_terms) {
    return {};
  }

  const Axis& last = formula.axes.back();
  auto inner = std::ranges::find_if(formula.axes, [&](const Axis& axis) {
    return !formula.reduces() && is_innermost_of_a_read(formula, axis, last);
  });
  inner = inner != formula.axes.end() ? inner : inner - 1;
  const Expr& size = inner->extent;
  const bool matters =
      formula.reduces()
          ? last.reduced && std::ranges::count(formula.axes, true, &Axis::reduced) == 1
          : &*inner != &last || !continues(formula, formula.axes[rank - 2], last);
  if (size.kind() != sym::Kind::symbol || !matters ||
      std::ranges::count(formula.axes, size, &Axis::extent) != 1) {
    return {};
  }

  Expr elements = 1;
  for (const Axis& axis : formula.axes) {
    elements = elements * axis.extent;
  }
  std::vector<Shortened> all;
  for (const int extent : usual_extents) {
    Shortened each{formula, both(equal(size, extent), less(least_shortened_elements, elements))};
    if (each.condition != 0) {
      map_expressions(each.formula,
                      [&](const Expr& expr) { return substitute(expr, {{size, extent}}); });
      all.push_back(std::move(each));
    }
  }
  return all;
}

}  // namespace braze::schedule
