#include "schedule/formula/merge_passes.h"

#include <algorithm>

namespace braze::schedule {
namespace {

class Merger {
 public:
  explicit Merger(const Table& table) : table_(table), formula_(table.formula) {}

  std::optional<TermId> replace(TermId id, TermTable& terms, const Remake& remake) const {
    const DType type = formula_[id].type;
    const auto part = [&](Reducer reducer, int number, TermId operand) {
      return terms.add({Reduce{reducer, number}, {remake(operand)}, type});
    };

    if (const auto shifted = sum_of_exponentials(id)) {
      // The sum is NaN if the maximum is infinite, as each exp(x - max) then is for some x.
      const TermId max = remake(shifted->centre);
      return terms.apply(ScalarOp::add, {part(exponentials_of(id), 1, shifted->element),
                                         terms.apply(ScalarOp::sub, {max, max})});
    }
    if (const std::optional<TermId> sum = sum_shifted_by(id)) {
      return part(exponentials_of(*sum), 0, formula_[id].operands[0]);
    }
    if (const std::optional<TermId> extreme = searched_by(id)) {
      return part(search_for(*extreme), 1, formula_[*extreme].operands[0]);
    }
    if (is_searched(id)) {
      return part(search_for(id), 0, formula_[id].operands[0]);
    }
    if (const auto shifted = sum_of_squares(id)) {
      const auto moment = [&](int number) {
        return part(Reducer::moments, number, shifted->element);
      };
      const TermId gap = terms.apply(ScalarOp::sub, {moment(1), remake(shifted->centre)});
      const TermId square = terms.apply(ScalarOp::mul, {gap, gap});
      return terms.apply(ScalarOp::add,
                         {moment(2), terms.apply(ScalarOp::mul, {moment(0), square})});
    }
    return std::nullopt;
  }

  std::optional<TermId> multiply(TermId id, TermTable& terms, const Remake& remake) const {
    const Term* quotient = applying(id, ScalarOp::div);
    // A softmax is too costly for another kernel to compute again, with other bits.
    if (quotient == nullptr || !sum_of_exponentials(quotient->operands[1]) ||
        formula_[quotient->operands[1]].operands[0] != quotient->operands[0] ||
        !table_.varies[id]) {
      return std::nullopt;
    }
    const TermId one = terms.literal(Scalar::from_double(quotient->type, 1));
    const TermId reciprocal = terms.apply(ScalarOp::div, {one, remake(quotient->operands[1])});
    return terms.apply(ScalarOp::mul, {remake(quotient->operands[0]), reciprocal});
  }

 private:
  /// element - centre, where the centre is the same all along the row.
  struct Shifted {
    TermId element;
    TermId centre;
  };

  const Term* applying_to_any_type(TermId id, ScalarOp op) const {
    const auto* apply = formula_[id].as<Apply>();
    return apply != nullptr && apply->op == op ? &formula_[id] : nullptr;
  }

  const Term* applying(TermId id, ScalarOp op) const {
    return is_float(formula_[id].type) ? applying_to_any_type(id, op) : nullptr;
  }

  bool is_index(TermId id, const Expr& value) const {
    const auto* index = formula_[id].as<Index>();
    const auto* literal = formula_[id].as<Literal>();
    return index != nullptr ? index->value == value
                            : literal != nullptr && value.constant() &&
                                  literal->value == Scalar::from_integer(i64, value.value());
  }

  /// If the term is the first column at which x is its own maximum or minimum, or is NaN: that
  /// extreme. It is the least of select(found, column, last column).
  std::optional<TermId> searched_by(TermId id) const {
    const auto operand = operand_of(id, Reducer::min);
    const Term* choice = operand ? applying_to_any_type(*operand, ScalarOp::select) : nullptr;
    if (choice == nullptr || !is_index(choice->operands[1], column_index()) ||
        !is_index(choice->operands[2], table_.columns - 1)) {
      return std::nullopt;
    }

    const Term* either = applying_to_any_type(choice->operands[0], ScalarOp::bit_or);
    const Term* same = applying_to_any_type(
        either != nullptr ? either->operands[0] : choice->operands[0], ScalarOp::equal);
    if (same == nullptr) {
      return std::nullopt;
    }
    const TermId x = same->operands[0];
    const TermId extreme = same->operands[1];
    const Term* nan = either != nullptr
                          ? applying_to_any_type(either->operands[1], ScalarOp::not_equal)
                          : nullptr;
    const bool takes_nan = nan != nullptr && nan->operands == std::vector{x, x};
    const bool is_extreme =
        operand_of(extreme, Reducer::max) == x || operand_of(extreme, Reducer::min) == x;
    return is_extreme && (is_float(formula_[x].type) ? takes_nan : either == nullptr)
               ? std::optional(extreme)
               : std::nullopt;
  }

  bool is_searched(TermId id) const {
    for (TermId user = id + 1; formula_[id].as<Reduce>() != nullptr && user < formula_.terms.size();
         ++user) {
      if (searched_by(user) == id) {
        return true;
      }
    }
    return false;
  }

  Reducer search_for(TermId extreme) const {
    return operand_of(extreme, Reducer::max) ? Reducer::first_max : Reducer::first_min;
  }

  std::optional<TermId> operand_of(TermId id, Reducer reducer) const {
    const auto* reduce = formula_[id].as<Reduce>();
    return reduce != nullptr && reduce->reducer == reducer ? std::optional(formula_[id].operands[0])
                                                           : std::nullopt;
  }

  std::optional<Shifted> difference(TermId id) const {
    const Term* sub = applying(id, ScalarOp::sub);
    if (sub == nullptr || table_.varies[sub->operands[1]]) {
      return std::nullopt;
    }
    return Shifted{sub->operands[0], sub->operands[1]};
  }

  std::optional<Shifted> sum_of_exponentials(TermId id) const {
    const auto operand = operand_of(id, Reducer::sum);
    const Term* exp = operand ? applying(*operand, ScalarOp::exp) : nullptr;
    const auto shifted = exp != nullptr ? difference(exp->operands[0]) : std::nullopt;
    return shifted && operand_of(shifted->centre, Reducer::max) == shifted->element ? shifted
                                                                                    : std::nullopt;
  }

  Reducer exponentials_of(TermId sum) const {
    return formula_[formula_[sum].operands[0]].as<Apply>()->is_approximate
               ? Reducer::approximate_exponentials
               : Reducer::exponentials;
  }

  /// The sum of exp(x - this term), if there is one.
  std::optional<TermId> sum_shifted_by(TermId id) const {
    for (TermId user = id + 1; operand_of(id, Reducer::max) && user < formula_.terms.size();
         ++user) {
      if (const auto shifted = sum_of_exponentials(user); shifted && shifted->centre == id) {
        return user;
      }
    }
    return std::nullopt;
  }

  std::optional<Shifted> sum_of_squares(TermId id) const {
    const auto operand = operand_of(id, Reducer::sum);
    const Term* square = operand ? applying(*operand, ScalarOp::mul) : nullptr;
    if (square == nullptr || square->operands[0] != square->operands[1]) {
      return std::nullopt;
    }
    const auto shifted = difference(square->operands[0]);
    return shifted && is_mean_of(shifted->centre, shifted->element) ? shifted : std::nullopt;
  }

  /// Whether the term is the elements' sum, scaled. It is then infinite when one of them is, so
  /// that both ways of computing give NaN.
  bool is_mean_of(TermId id, TermId element) const {
    const Term* scaled = applying(id, ScalarOp::div);
    scaled = scaled != nullptr ? scaled : applying(id, ScalarOp::mul);
    return scaled != nullptr && operand_of(scaled->operands[0], Reducer::sum) == element;
  }

  const Table& table_;
  const Formula& formula_;
};

}  // namespace

Table merge_passes(const Table& table) {
  const Merger merger(table);
  Formula merged = rewrite_terms(table.formula, std::bind_front(&Merger::replace, &merger));
  return make_table(std::move(merged), table.rows, table.columns);
}

Formula with_reciprocals(const Formula& formula) {
  const Table table = by_reduction(formula);
  const Merger merger(table);
  return rewrite_terms(formula, std::bind_front(&Merger::multiply, &merger));
}

}  // namespace braze::schedule
