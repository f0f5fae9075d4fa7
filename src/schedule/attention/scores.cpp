#include "schedule/attention/scores.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numbers>
#include <set>
#include <utility>

#include "base/dtype.h"
#include "schedule/lower/lanes.h"

namespace braze::schedule::attention {
namespace {

using enum ScalarOp;

/// A cast to 16 bits leaves at least this of a magnitude.
constexpr double least_rounded = 0.99;

class Analyser {
 public:
  Analyser(const AttentionGroup& group, const device::Target& target)
      : layout_(group.layout), formula_(group.formula), is_gpu_(!target.is_cpu()) {
    const bool approximates = is_half(formula_.buffers[0]);
    formula_.terms.clear();
    std::vector<TermId> new_ids;
    for (Term term : group.formula.terms) {
      std::ranges::for_each(term.operands, [&](TermId& id) { id = new_ids[id]; });
      if (auto* operation = std::get_if<Apply>(&term.operation);
          operation != nullptr && approximates && info(operation->op).costly && term.type == f32) {
        operation->is_approximate = std::ranges::any_of(
            term.operands, [&](TermId id) { return depends_on_products(formula_, id); });
      }
      for (const Expr& index : expressions_of(term)) {
        formula_.spans.push_back(conditions_.magnitude_of(index));
      }
      new_ids.push_back(terms_.add(std::move(term)));
    }
    for (const Write& write : std::exchange(formula_.writes, {})) {
      outputs_.push_back(new_ids[write.value]);
    }
  }

  Scores run() && {
    for (std::size_t i = 0; i < layout_.products.size(); ++i) {
      scores_.products.push_back(
          terms_.add({Read{AttentionGroup::product_buffer(i), column_index(), 1}, {}, f32}));
    }
    if (layout_.softmax) {
      analyse_softmax();
    } else {
      analyse_weights();
    }

    const TermId is_shown = both_terms(term_of(shown_), shown_by_data_);
    plan_survey(is_shown);
    for (TermId& weight : scores_.weights) {
      weight = terms_.apply(select, {both_terms(is_shown, shown_by_bias_), weight,
                                     number(layout_.softmax ? -HUGE_VAL : 0)});
    }
    if (has_data_mask_) {
      scores_.visibility.certain = {0, 0};
    }
    find_position_casts();
    scores_.lengths = conditions_.lengths();
    return std::move(*this).finish();
  }

 private:
  /// A term where all masks are open, and where only the hard ones are.
  struct Unmasked {
    TermId plain;
    TermId shown;
    /// The highest level that a closed soft mask leaves, or infinity if memory has a say in it.
    double ceiling = -HUGE_VAL;
  };

  std::optional<ScalarOp> op_of(TermId id) const {
    const auto* operation = formula_[id].as<Apply>();
    return operation != nullptr ? std::optional(operation->op) : std::nullopt;
  }

  std::optional<double> number_in(TermId id) const {
    const auto* literal = formula_[id].as<Literal>();
    return literal != nullptr ? std::optional(literal->value.as_double()) : std::nullopt;
  }

  TermId number(double value) { return terms_.literal(Scalar::from_double(f32, value)); }

  TermId both_terms(TermId a, TermId b) {
    return a == always ? b : b == always ? a : terms_.apply(bit_and, {a, b});
  }

  TermId term_of(const ColumnRange& range) {
    const auto index = [&](const Expr& value) { return terms_.add({Index{value}, {}, i64}); };
    const TermId column = index(column_index());
    return both_terms(
        range.begin == 0 ? always : terms_.apply(less_equal, {index(range.begin), column}),
        terms_.apply(less, {column, index(range.end)}));
  }

  /// If the term is another times a positive number: that term, and that number.
  std::optional<std::pair<TermId, double>> scaling(TermId id) const {
    const std::vector<TermId>& sides = formula_[id].operands;
    const bool divides = op_of(id) == div;
    for (std::size_t i = divides ? 1 : 0; i < 2 && (divides || op_of(id) == mul); ++i) {
      if (const double factor = number_in(sides[i]).value_or(0);
          std::isnormal(factor) && factor > 0) {
        return std::pair(sides[1 - i], divides ? 1 / factor : factor);
      }
    }
    return std::nullopt;
  }

  std::optional<double> gain_of(TermId id) const {
    if (const auto scaled = scaling(id)) {
      const std::optional<double> inner = gain_of(scaled->first);
      return inner ? std::optional(*inner * scaled->second) : std::nullopt;
    }
    return id == scores_.products[0] ? std::optional(1.0)
           : op_of(id) == tanh       ? gain_of(formula_[id].operands[0])
                                     : std::nullopt;
  }

  void plan_survey(TermId is_shown) {
    const TermId is_open = both_terms(is_shown, is_open_);
    Scores::Survey survey{.range = {0, layout_.columns}, .is_open = is_open};
    TermId level = number(0);
    if (has_soft_mask_ && layout_.softmax) {
      const auto [product, bias] = without_bias(scores_.plain_weights[0], is_open);
      if (const std::optional<double> gain = gain_of(product)) {
        std::map<TermId, TermId> known;
        if (bias) {
          known[*bias] = number(0);
          survey.bias = terms_.apply(mul, {*bias, number(scores_.plain_scale)});
        }
        level = opened(scores_.weights[0], {}, known);
        survey.gain = *gain * scores_.plain_scale;
      }
    }
    if (has_data_mask_ || survey.gain) {
      survey.level = terms_.apply(select, {is_shown, level, number(-HUGE_VAL)});
      scores_.survey = without_ranges(survey);
    }
  }

  /// A causal mask and a padding mask would otherwise have to be surveyed for every row.
  Scores::Survey without_ranges(const Scores::Survey& whole) {
    Scores::Survey survey = whole;
    survey.range = shown_;
    const TermId holds = terms_.literal(Scalar::from_integer(boolean, 1));
    std::map<TermId, TermId> known = {{term_of(shown_), term_of({0, layout_.columns})}};
    for (const ColumnRange& range : soft_ranges_) {
      known[term_of(range)] = holds;
      survey.range = intersection(survey.range, range);
      survey.ceiling = ceiling_;
    }
    survey.is_open = opened(whole.is_open, {}, known);
    survey.level = opened(whole.level, {}, known);

    const bool rows_differ = varies_with(formula_, survey.is_open, row_index()) ||
                             varies_with(formula_, survey.level, row_index());
    const bool is_bounded = !survey.gain || survey.ceiling <= faint_score;
    return !rows_differ && is_bounded ? survey : whole;
  }

  /// The term without an addend that can be the survey's bias, and that addend.
  std::pair<TermId, std::optional<TermId>> without_bias(TermId id, TermId is_open) {
    const std::vector<TermId> sides = formula_[id].operands;
    for (std::size_t i = 0; i < 2 && op_of(id) == add; ++i) {
      const auto is_it = [&](const Term& term) { return &term == &formula_[sides[i]]; };
      if (!depends_on_products(formula_, sides[i]) && !involves(formula_, is_open, is_it) &&
          (follows_diagonals(sides[i]) || !varies_with(formula_, sides[i], row_index()))) {
        return {sides[1 - i], sides[i]};
      }
    }
    return {id, std::nullopt};
  }

  /// Notes a mask that is open where the condition has that value. Returns what of it is left to
  /// test, for a soft one.
  TermId add_mask(TermId condition, bool opens_where, bool is_hard) {
    const std::vector<TermId> operands = formula_[condition].operands;
    if (op_of(condition) == bit_not) {
      return add_mask(operands[0], !opens_where, is_hard);
    }
    if (op_of(condition) == (opens_where ? bit_and : bit_or)) {
      const TermId first = add_mask(operands[0], opens_where, is_hard);
      return both_terms(first, add_mask(operands[1], opens_where, is_hard));
    }

    scores_.can_hide = true;
    TermId opens = opens_where ? condition : terms_.apply(bit_not, {condition});
    const std::optional<Expr> known = conditions_.expression_of(opens);
    if (known && !mentions(*known, attention_head())) {
      formula_.spans.push_back(2 * conditions_.magnitude_of(*known));
      const Visibility own = solve_for_columns(*known, layout_.columns);
      Visibility& all = scores_.visibility;
      all.certain = intersection(all.certain, own.certain);
      all.possible = is_hard ? intersection(all.possible, own.possible) : all.possible;
      if (own.is_exact() && is_hard) {
        shown_ = intersection(shown_, own.possible);
        return always;
      }
      if (own.is_exact()) {
        opens = term_of(soft_ranges_.emplace_back(own.possible));
      }
    } else {
      has_data_mask_ = true;
    }

    TermId& list = is_hard ? shown_by_data_ : is_open_;
    list = both_terms(list, opens);
    has_soft_mask_ = has_soft_mask_ || !is_hard;
    return is_hard ? always : opens;
  }

  TermId sum(TermId a, TermId b) {
    return number_in(a) == 0 ? b : number_in(b) == 0 ? a : terms_.apply(add, {a, b});
  }

  /// Follows what only shifts and scales a score. Under a soft mask, nothing `can_hide`.
  Unmasked unmasked(TermId id, bool can_hide) {
    if (const auto known = unmasked_.find({id, can_hide}); known != unmasked_.end()) {
      return known->second;
    }
    const Unmasked found = find_unmasked(id, can_hide);
    return unmasked_[{id, can_hide}] = found;
  }

  Unmasked find_unmasked(TermId id, bool can_hide) {
    const Term term = formula_[id];
    const std::vector<TermId>& operands = term.operands;
    if (op_of(id) == add) {
      const Unmasked a = unmasked(operands[0], can_hide);
      const Unmasked b = unmasked(operands[1], can_hide);
      return {sum(a.plain, b.plain), sum(a.shown, b.shown), std::max(a.ceiling, b.ceiling)};
    }
    if (op_of(id) == select && !depends_on_products(formula_, operands[0])) {
      for (const int low : {1, 2}) {
        if (const double level = number_in(operands[low]).value_or(0); level <= faint_score) {
          const bool is_hard = can_hide && std::isinf(level);
          const TermId opens = add_mask(operands[0], low == 2, is_hard);
          const auto [plain, shown, ceiling] = unmasked(operands[3 - low], is_hard);
          return {plain, is_hard ? shown : terms_.apply(select, {opens, shown, operands[low]}),
                  std::max(ceiling, level)};
        }
      }
    }

    const auto scaled = depends_on_products(formula_, id) ? scaling(id) : std::nullopt;
    if (scaled || is_cast_of_mask(id)) {
      const TermId inner = scaled ? scaled->first : operands[0];
      const auto around = [&](TermId other) {
        return scaled ? terms_.apply(mul, {other, number(scaled->second)})
                      : terms_.cast(other, term.type);
      };
      const auto [plain, shown, ceiling] = unmasked(inner, can_hide);
      return {around(plain), around(shown), ceiling * (scaled ? scaled->second : least_rounded)};
    }
    return depends_on_products(formula_, id) ? Unmasked{id, id} : addend(id, can_hide);
  }

  bool is_cast_of_mask(TermId id) const {
    if (op_of(id) != cast) {
      return false;
    }
    const TermId inner = formula_[id].operands[0];
    return compute_type(formula_[inner].type) == f32 &&
           (op_of(inner) == select || op_of(inner) == add || is_cast_of_mask(inner));
  }

  bool may_be_faint(TermId id) const {
    return involves(formula_, id, [](const Term& term) {
      const auto* read = term.as<Read>();
      const auto* literal = term.as<Literal>();
      return (literal != nullptr && is_float(term.type) &&
              std::abs(literal->value.as_double()) >= -faint_score) ||
             (read != nullptr && read->buffer >= 0 &&
              (!term.operands.empty() || mentions(read->offset, row_index()) ||
               mentions(read->offset, column_index())));
    });
  }

  TermId is_not_hidden_by(TermId addend) {
    return terms_.apply(not_equal, {addend, number(-HUGE_VAL)});
  }

  /// What all heads share is likely a mask, which is open where it is 0. Anything else is a bias.
  Unmasked addend(TermId id, bool can_hide) {
    // A quotient takes ten instructions, and with 16-bit matrices need not be exact.
    if (const auto scaled = is_half(formula_.buffers[0]) ? scaling(id) : std::nullopt;
        scaled && formula_[id].type == f32) {
      id = terms_.apply(mul, {scaled->first, number(scaled->second)});
    }
    if (!may_be_faint(id)) {
      return {id, id};
    }
    scores_.can_hide = true;
    const bool is_bias = varies_with(formula_, id, attention_head());
    if (can_hide) {
      TermId& list = is_bias ? shown_by_bias_ : shown_by_data_;
      list = both_terms(list, is_not_hidden_by(id));
    }
    if (is_bias) {
      scores_.adds_data = true;
      return {id, id};
    }
    has_data_mask_ = has_soft_mask_ = true;
    is_open_ = both_terms(is_open_, terms_.apply(equal, {id, number(0)}));
    return {number(0), id, HUGE_VAL};
  }

  void analyse_softmax() {
    auto [plain, shown, ceiling] = unmasked(outputs_[0], true);
    ceiling_ = ceiling;
    while (const auto scaled = scaling(plain)) {
      plain = scaled->first;
      scores_.plain_scale *= scaled->second;
    }
    scores_.plain_weights = {plain};
    scores_.weights = {shown};
    scores_.is_moderate = !may_be_faint(plain);
    if (layout_.softmax->has_factor) {
      scores_.factor = outputs_[1];
    }
    if (layout_.softmax->has_choice) {
      scores_.choice = outputs_[2];
    }
    if (layout_.softmax->has_sink) {
      scores_.sink = outputs_.back();
    }
  }

  /// A condition, and the value for which it lets a term through.
  using Gate = std::pair<TermId, bool>;

  /// Those that choose 0 for the term or for one of its factors, whatever the products are.
  std::set<Gate> gates_of(TermId id) {
    const std::vector<TermId> operands = formula_[id].operands;
    std::set<Gate> gates;
    if (!op_of(id) || !depends_on_products(formula_, id)) {
      return gates;
    }
    // Only a GPU surveys the masks in memory.
    if (op_of(id) == exp && is_gpu_) {
      for (const TermId mask : masks_in_exponent(operands[0])) {
        gates.emplace(is_not_hidden_by(mask), true);
        added_masks_[is_not_hidden_by(mask)] = mask;
      }
    }
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const bool is_chosen = op_of(id) == select && i > 0 && number_in(operands[3 - i]) == 0;
      if (is_chosen && !depends_on_products(formula_, operands[0])) {
        gates.emplace(operands[0], i == 1);
      }
      if (is_chosen || op_of(id) == mul || op_of(id) == cast || (op_of(id) == div && i == 0)) {
        gates.merge(gates_of(operands[i]));
      }
    }
    return gates;
  }

  /// The term where the gates are open.
  TermId opened(TermId id, const std::set<Gate>& gates, std::map<TermId, TermId>& known) {
    if (const auto found = known.find(id); found != known.end()) {
      return found->second;
    }
    Term term = formula_[id];
    for (const bool value : {true, false}) {
      if (op_of(id) == select && gates.contains({term.operands[0], value})) {
        return known[id] = opened(term.operands[value ? 1 : 2], gates, known);
      }
    }
    if (!op_of(id)) {
      return id;
    }
    std::ranges::for_each(term.operands, [&](TermId& each) { each = opened(each, gates, known); });
    const bool adds = op_of(id) == add && term.type == f32;
    return known[id] = adds ? sum(term.operands[0], term.operands[1]) : terms_.add(std::move(term));
  }

  /// What all heads add to an exponent, and so is likely a mask. A query's statistics differ from
  /// head to head, or with one head are the same for all keys.
  std::set<TermId> masks_in_exponent(TermId id) const {
    const std::vector<TermId>& operands = formula_[id].operands;
    if (!depends_on_products(formula_, id)) {
      const auto varies = [&](const Expr& index) { return varies_with(formula_, id, index); };
      const bool is_shared = layout_.heads != 1 ? !varies(attention_head())
                                                : varies(row_index()) && varies(column_index());
      return is_shared && formula_[id].type == f32 && may_be_faint(id) ? std::set{id}
                                                                       : std::set<TermId>();
    }
    std::set<TermId> masks;
    if (op_of(id) == add || op_of(id) == sub || op_of(id) == cast) {
      masks = masks_in_exponent(operands[0]);
    }
    if (op_of(id) == add) {
      masks.merge(masks_in_exponent(operands[1]));
    }
    return masks;
  }

  /// A mask is a gate of all the weights.
  void analyse_weights() {
    std::set<Gate> masks = gates_of(outputs_[0]);
    for (const TermId output : outputs_) {
      const std::set<Gate> own = gates_of(output);
      std::erase_if(masks, [&](const Gate& gate) { return !own.contains(gate); });
    }
    for (const auto& [condition, value] : masks) {
      add_mask(condition, value, true);
    }
    std::map<TermId, TermId> known;
    std::ranges::for_each(outputs_, [&](TermId& id) { id = opened(id, masks, known); });
    scores_.weights = outputs_;

    known.clear();
    for (const auto& [condition, mask] : added_masks_) {
      if (masks.contains({condition, true})) {
        is_open_ = both_terms(is_open_, terms_.apply(equal, {mask, number(0)}));
        known[mask] = number(0);
      }
    }
    for (const TermId output : outputs_) {
      scores_.plain_weights.push_back(opened(output, {}, known));
    }
  }

  /// Whether it has one value all along each diagonal.
  bool follows_diagonals(TermId id) {
    if (const auto known = follows_diagonals_.find(id); known != follows_diagonals_.end()) {
      return known->second;
    }
    const auto stays = [](const Expr& expr) {
      return substitute(expr, {{row_index(), row_index() + 1},
                               {column_index(), column_index() + 1}}) == expr;
    };
    const std::optional<Expr> index = conditions_.expression_of(id);
    const std::vector<TermId> operands = formula_[id].operands;
    const bool follows = index ? stays(*index)
                               : std::ranges::all_of(expressions_of(formula_[id]), stays) &&
                                     std::ranges::all_of(operands, [&](TermId each) {
                                       return follows_diagonals(each);
                                     });
    return follows_diagonals_[id] = follows;
  }

  /// Replaces the largest parts of the term that are worth a table by reads of that.
  void tabulate(TermId id, std::map<TermId, TermId>& reads) {
    const auto is_costly = [&](const Term& term) {
      const auto own = static_cast<TermId>(&term - formula_.terms.data());
      const auto* read = term.as<Read>();
      const bool is_lookup =
          read != nullptr &&
          (!term.operands.empty() || Lanes{column_index(), 2}.consecutive(read->offset) == 0);
      return (is_lookup || term.as<Check>() != nullptr ||
              (op_of(own) && info(*op_of(own)).costly && is_float(term.type))) &&
             varies_with(formula_, own, column_index());
    };
    if (reads.contains(id) || !involves(formula_, id, is_costly)) {
      return;
    }
    const Term term = formula_[id];
    const auto* check = term.as<Check>();
    const bool is_index = check != nullptr && check->limit.bounds().upper <= INT32_MAX;
    if ((term.type != f32 && !is_index) || !follows_diagonals(id)) {
      reads[id] = id;
      for (const TermId operand : term.operands) {
        tabulate(operand, reads);
      }
      return;
    }

    if (!is_index) {
      reads[id] = add_table(id);
      return;
    }
    // The table's kernel reports an index that is out of range.
    const TermId index = add_table(terms_.cast(id, i32));
    reads[id] = terms_.add({Check{check->symbol, check->limit, 0}, {index}, i32});
  }

  /// Returns the read of it.
  TermId add_table(TermId id) {
    const bool has_batch = varies_with(formula_, id, attention_batch());
    const bool has_heads = varies_with(formula_, id, attention_head());
    const int margin = Scores::Diagonals::margin;
    Scores::Diagonals diagonals{.batch = has_batch ? layout_.batch : 1,
                                .heads = has_heads ? layout_.heads : 1,
                                .length = margin + layout_.rows + layout_.columns};
    const Expr table =
        (has_batch ? attention_batch() : 0) * diagonals.heads + (has_heads ? attention_head() : 0);
    const Expr offset =
        table * diagonals.length + margin + column_index() - row_index() + layout_.rows - 1;
    const auto buffer = static_cast<int>(formula_.buffers.size());
    const DType type = formula_[id].type;
    formula_.buffers.push_back(type);
    formula_.spans.push_back(diagonals.count());

    Formula source = formula_;
    source.writes = {{buffer, offset, id, true}};
    diagonals.table = make_table(std::move(source), layout_.rows, layout_.columns);
    diagonals.read = terms_.add({Read{buffer, offset, 1}, {}, type});
    return scores_.diagonals.emplace_back(std::move(diagonals)).read;
  }

  /// If the term adds another to a multiple of the products: the operands of an fma for that.
  std::optional<std::array<TermId, 3>> as_fma(TermId id) const {
    const std::vector<TermId>& sides = formula_[id].operands;
    for (std::size_t i = 0; i < 2 && is_gpu_ && op_of(id) == add && formula_[id].type == f32; ++i) {
      if (op_of(sides[i]) == mul && depends_on_products(formula_, sides[i])) {
        const std::vector<TermId>& factors = formula_[sides[i]].operands;
        return std::array{factors[0], factors[1], sides[1 - i]};
      }
    }
    return std::nullopt;
  }

  void find_position_casts() {
    for (TermId id = 0; id < std::ssize(formula_.terms); ++id) {
      if (op_of(id) != cast || formula_[id].type != f32) {
        continue;
      }
      const TermId integer = formula_[id].operands[0];
      if (formula_[integer].type != i64 || !varies_with(formula_, integer, column_index())) {
        continue;
      }
      const std::optional<Expr> position = conditions_.expression_of(integer);
      if (position && !conditions_.is_unbounded(*position)) {
        formula_.spans.push_back(conditions_.magnitude_of(*position));
        scores_.position_casts.push_back(id);
      }
    }
  }

  /// Keeps only the terms that the kernels ask for, which become the formula's writes.
  Scores finish() && {
    std::map<TermId, TermId> reads;
    if (layout_.rows != 1) {
      std::ranges::for_each(scores_.plain_weights, [&](TermId id) { tabulate(id, reads); });
    }

    std::vector<TermId*> roots;
    for (auto* list :
         {&scores_.products, &scores_.weights, &scores_.plain_weights, &scores_.position_casts}) {
      std::ranges::for_each(*list, [&](TermId& id) { roots.push_back(&id); });
    }
    for (auto* term : {&scores_.factor, &scores_.choice, &scores_.sink}) {
      if (*term) {
        roots.push_back(&**term);
      }
    }
    std::ranges::for_each(scores_.lengths, [&](Length& length) { roots.push_back(&length.term); });
    if (scores_.survey) {
      roots.insert(roots.end(), {&scores_.survey->is_open, &scores_.survey->level});
      if (scores_.survey->bias) {
        roots.push_back(&*scores_.survey->bias);
      }
    }
    for (Scores::Diagonals& diagonals : scores_.diagonals) {
      roots.push_back(&diagonals.read);
    }
    for (const TermId* root : roots) {
      formula_.writes.push_back({0, 0, *root, true});
    }

    const auto replace = [&](TermId id, TermTable& terms,
                             const Remake& remake) -> std::optional<TermId> {
      if (const auto read = reads.find(id); read != reads.end() && read->second != id) {
        return remake(read->second);
      }
      if (const auto parts = as_fma(id)) {
        return terms.apply(fma, {remake((*parts)[0]), remake((*parts)[1]), remake((*parts)[2])});
      }
      // A GPU's coarse exp2 is one instruction.
      if (is_gpu_ && op_of(id) == exp && formula_[id].as<Apply>()->is_approximate) {
        const TermId log2e = terms.literal(Scalar::from_double(f32, std::numbers::log2e));
        return terms.apply(exp2, {terms.apply(mul, {remake(formula_[id].operands[0]), log2e})},
                           true);
      }
      return std::nullopt;
    };
    Formula kept = rewrite_terms(formula_, replace);
    for (std::size_t i = 0; i < roots.size(); ++i) {
      *roots[i] = kept.writes[i].value;
    }
    scores_.table = make_table(std::move(kept), layout_.rows, layout_.columns);
    return std::move(scores_);
  }

  const graph::AttentionLayout& layout_;
  Formula formula_;
  const bool is_gpu_;
  TermTable terms_{formula_};
  Conditions conditions_{formula_, layout_};
  std::vector<TermId> outputs_;
  /// Stands for a condition that always holds, and needs no term.
  static constexpr TermId always = -1;

  Scores scores_{.visibility = {{0, layout_.columns}, {0, layout_.columns}}};
  /// What the hard masks show: those that are exactly a range, and the others.
  ColumnRange shown_ = {0, layout_.columns};
  TermId shown_by_data_ = always;
  /// A bias hides a score too, but the plain formula has it, and no survey reads it.
  TermId shown_by_bias_ = always;
  /// Of a gradient, by their gates.
  std::map<TermId, TermId> added_masks_;
  /// Whether the soft masks are open.
  TermId is_open_ = always;
  /// Those of them that are exactly a range, and as in Unmasked.
  std::vector<ColumnRange> soft_ranges_;
  double ceiling_ = -HUGE_VAL;
  bool has_data_mask_ = false;
  bool has_soft_mask_ = false;

  std::map<std::pair<TermId, bool>, Unmasked> unmasked_;
  std::unordered_map<TermId, bool> follows_diagonals_;
};

}  // namespace

Scores analyse_scores(const AttentionGroup& group, const device::Target& target) {
  return Analyser(group, target).run();
}

}  // namespace braze::schedule::attention
