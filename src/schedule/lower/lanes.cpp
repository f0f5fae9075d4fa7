#include "schedule/lower/lanes.h"

#include <algorithm>

#include "schedule/formula/indexing.h"
#include "schedule/formula/unroll.h"
#include "symbolic/polynomial.h"

namespace braze::schedule {
namespace {

/// More lanes than this cost more registers than they save instructions.
constexpr int max_lanes = 8;

/// The index under any remainders that are taken of it.
const Expr& under_remainders(const Expr& expr) {
  return expr.kind() == sym::Kind::mod ? under_remainders(expr.operands()[0]) : expr;
}

/// Adds the sizes by which the expression divides the index.
void find_divisors(const Expr& index, const Expr& expr, std::vector<Expr>& divisors) {
  if (expr.kind() == sym::Kind::floor_div && under_remainders(expr.operands()[0]) == index &&
      is_size(expr.operands()[1])) {
    divisors.push_back(expr.operands()[1]);
  }
  for (const Expr& operand : expr.operands()) {
    find_divisors(index, operand, divisors);
  }
}

}  // namespace

/// The condition under which the index, in the first lane, is a multiple of the count.
Expr Lanes::aligned(const Expr& index) const {
  // What multiplies each product of indices. Those products can be anything.
  std::vector<std::pair<std::vector<Expr>, Expr>> scales;
  for (const sym::Term& term : terms_of(index)) {
    std::vector<Expr> indices;
    Expr scale = term.coefficient;
    for (const Expr& factor : term.factors) {
      if (is_size(factor)) {
        scale = scale * factor;
      } else {
        indices.push_back(factor);
      }
    }

    const auto known =
        std::ranges::find(scales, indices, [](const auto& pair) { return pair.first; });
    if (known != scales.end()) {
      known->second = known->second + scale;
    } else {
      scales.emplace_back(indices, scale);
    }
  }

  std::vector<Expr> needs;
  for (const auto& [indices, scale] : scales) {
    Expr need = divisible(scale, count);
    for (const Expr& factor : indices) {
      if (factor == along) {
        need = 1;
      } else if (factor.kind() == sym::Kind::mod && need == 0) {
        need = both(aligned(factor.operands()[0]), aligned(factor.operands()[1]));
      }
    }
    needs.push_back(need);
  }
  return all_of(needs);
}

std::optional<Lanes::Step> Lanes::analyse_polynomial(const Expr& index) const {
  Step total{0};
  for (const sym::Term& term : terms_of(index)) {
    bool changes = false;
    for (std::size_t i = 0; i < term.factors.size(); ++i) {
      const std::optional<Step> step = analyse(term.factors[i]);
      if (!step || (changes && step->size != 0)) {
        return std::nullopt;
      }
      changes = changes || step->size != 0;
      total.size = total.size + step->size * term.without(i).expr();
      total.needs = both(total.needs, step->needs);
      total.unbroken = both(total.unbroken, step->unbroken);
    }
  }
  return total;
}

/// Of an index that rises, until it is clamped or reflected. No size keeps it from that.
std::optional<Lanes::Step> Lanes::analyse_extreme(const Expr& index) const {
  for (const int side : {0, 1}) {
    const Expr& rising = index.operands()[side];
    const Expr& limit = index.operands()[1 - side];
    const std::optional<Step> own = analyse(rising);
    const std::optional<Step> other = analyse(limit);
    if (own && other && own->size == 1 && (other->size == 0 || other->size == -1)) {
      const Expr is_chosen = index.kind() == sym::Kind::max
                                 ? less_equal(limit, rising)
                                 : less_equal(rising + (1 - other->size) * (count - 1), limit);
      return Step{1, 0, sym::all_of({own->unbroken, other->unbroken, is_chosen})};
    }
  }
  return std::nullopt;
}

std::optional<Lanes::Step> Lanes::analyse(const Expr& index) const {
  if (index == along || !mentions(index, along)) {
    return Step{index == along ? 1 : 0};
  }
  if (index.kind() == sym::Kind::sum || index.kind() == sym::Kind::product) {
    return analyse_polynomial(index);
  }

  const std::span<const Expr> operands = index.operands();
  if (index.kind() == sym::Kind::less_equal) {
    // The answer changes only between vectors.
    const Expr slack = operands[1] - operands[0];
    const std::optional<Step> step = analyse(slack);
    if (step && (step->size == 1 || step->size == -1)) {
      const Expr rising = step->size == 1 ? slack : -slack - 1;
      return Step{0, both(step->needs, aligned(rising)),
                  both(step->unbroken,
                       sym::any_of({less_equal(0, rising), less_equal(rising + count, 0)}))};
    }
  }
  if ((index.kind() == sym::Kind::floor_div || index.kind() == sym::Kind::mod) &&
      is_size(operands[1])) {
    // No vector straddles a multiple of the divisor.
    const std::optional<Step> step = analyse(operands[0]);
    if (step && step->size == 1) {
      return Step{index.kind() == sym::Kind::mod ? 1 : 0,
                  sym::all_of({step->needs, aligned(operands[0]), aligned(operands[1])}),
                  both(step->unbroken, less_equal(operands[0] % operands[1] + count, operands[1]))};
    }
  }

  Step same{0};
  for (const Expr& operand : operands) {
    const std::optional<Step> step = analyse(operand);
    if (!step || step->size != 0) {
      const bool is_extreme = index.kind() == sym::Kind::min || index.kind() == sym::Kind::max;
      return is_extreme ? analyse_extreme(index) : std::nullopt;
    }
    same.needs = both(same.needs, step->needs);
    same.unbroken = both(same.unbroken, step->unbroken);
  }
  return same;
}

std::optional<Lanes::Step> Lanes::step_of(const Expr& index) const {
  std::optional<Step> step = analyse(substitute(index, {{along, along - shift}}));
  if (step && is_unbroken) {
    step->needs = 1;
  }
  return step;
}

Expr Lanes::uniform(const Expr& index) const {
  const std::optional<Step> step = step_of(index);
  return step && step->size == 0 ? step->needs : 0;
}

Expr Lanes::consecutive(const Expr& index) const {
  const std::optional<Step> step = step_of(index);
  return step && step->size == 1 ? step->needs : 0;
}

Expr Lanes::contiguous(const Expr& offset) const {
  Expr needs = consecutive(offset);
  if (needs == 0 || !aligned_access) {
    return needs;
  }
  return both(needs, aligned(substitute(offset, {{along, along - shift}})));
}

Expr Lanes::unbroken(const Table& table, const sym::Facts& facts) const {
  std::vector<Expr> conditions;
  std::vector<Expr> checked;
  for (const Term& term : table.formula.terms) {
    if (const auto* check = term.as<Check>()) {
      checked.push_back(check->symbol);
    }
    for (const Expr& index : expressions_of(term)) {
      const std::optional<Step> step = step_of(index);
      if (step && !facts.proves(step->needs)) {
        conditions.push_back(step->unbroken);
      }
    }
  }

  // It is asked before any index is read.
  const Expr all = all_of(conditions);
  const auto is_mentioned = [&](const Expr& symbol) { return mentions(all, symbol); };
  return std::ranges::any_of(checked, is_mentioned) ? 0 : all;
}

bool Lanes::changes_with_period(const Expr& index) const {
  if (index.kind() == sym::Kind::floor_div && under_remainders(index.operands()[0]) == along) {
    const Expr* part = &index;
    while (*part != along && exact_quotient(part->operands()[1], period)) {
      part = part->operands().data();
    }
    return *part == along;
  }
  return index != along && std::ranges::all_of(index.operands(), [&](const Expr& operand) {
           return changes_with_period(operand);
         });
}

Lanes Lanes::with_period(const Table& table) const {
  Lanes found = *this;
  for (const Term& term : table.formula.terms) {
    const auto* read = term.as<Read>();
    if (read == nullptr) {
      continue;
    }
    std::vector<Expr> divisors;
    find_divisors(along, read->offset, divisors);
    for (const Expr& divisor : divisors) {
      found.period = divisor;
      if (less_equal(count, divisor) != 0 && found.changes_with_period(read->offset) &&
          uniform(read->offset) != 1) {
        return found;
      }
    }
  }
  return *this;
}

Expr Lanes::in_lane(const Expr& index, const Expr& lane, const sym::Facts& facts) const {
  if (!mentions(index, along)) {
    return index;
  }
  if (const std::optional<Step> step = step_of(index); step && facts.proves(step->needs)) {
    return index + step->size * lane;
  }

  if (period != 0) {
    // A vector meets at most two periods: its first lane's and its last one's.
    const Expr wraps = less_equal(period, along % period + lane);
    if (index == along % period) {
      return index + lane - select(wraps, period, 0);
    }
    sym::Terms outer;
    std::ranges::copy_if(terms_of(index), std::back_inserter(outer), [&](const sym::Term& term) {
      return mentions(term.expr(), along) && changes_with_period(term.expr());
    });
    if (!outer.empty()) {
      const Expr first = collect(outer);
      return select(wraps, substitute(first, {{along, along + count - 1}}), first) +
             in_lane(index - first, lane, facts);
    }
  }

  std::vector<Expr> operands;
  for (const Expr& operand : index.operands()) {
    operands.push_back(in_lane(operand, lane, facts));
  }
  return with_operands(index, operands);
}

std::vector<Expr> Lanes::in_each_lane(const Expr& index, const sym::Facts& facts) const {
  std::vector<Expr> all = {index};
  const Expr lane = sym::symbol("$lane");
  const Expr general = count > 1 ? in_lane(index, lane, facts) : index;
  for (int number = 1; number < count; ++number) {
    all.push_back(substitute(general, {{lane, number}}));
  }
  return all;
}

Expr Lanes::best_case(const Table& table) const {
  std::vector<Expr> needs;
  const auto want = [&](const Expr& need) {
    if (need != 0) {
      needs.push_back(need);
    }
  };
  const auto want_whole = [&](const Expr& offset) {
    const std::optional<Step> step = step_of(offset);
    const bool is_spaced = step && (step->size == -1 || interleaving_of(step->size) > 1);
    want(is_spaced ? step->needs : contiguous(offset));
  };

  for (const Term& term : table.formula.terms) {
    for (const Expr& index : expressions_of(term)) {
      want(uniform(index));
    }
    if (const auto* read = term.as<Read>()) {
      want_whole(read->offset);
    }
  }
  for (const Write& write : table.formula.writes) {
    want_whole(write.offset);
  }
  return all_of(needs);
}

int interleaving_of(const Expr& step) {
  const std::int64_t ways = step.constant().value_or(1);
  return ways > 1 && ways <= max_unrolled ? static_cast<int>(ways) : 1;
}

int natural_lanes(const Table& table, const Expr& along, int vector_bytes) {
  std::size_t narrowest = size_of(f64);
  std::size_t widest = 1;
  const auto consider = [&](int buffer, const Expr& offset) {
    if (Lanes{along, 2}.uniform(offset) == 0) {
      // Interleaved elements are moved together, as far as they fill vectors.
      const std::optional<Lanes::Step> step = Lanes{along, 2}.step_of(offset);
      const int ways = step ? interleaving_of(step->size) : 1;
      const std::size_t size = size_of(table.formula.buffers[buffer]);
      const std::size_t bytes = std::min(size * (ways & -ways), size_of(f64));
      narrowest = std::min(narrowest, bytes);
      widest = std::max(widest, bytes);
    }
  };

  for (const Term& term : table.formula.terms) {
    if (const auto* read = term.as<Read>()) {
      consider(read->buffer, read->offset);
    }
  }
  for (const Write& write : table.formula.writes) {
    consider(write.buffer, write.offset);
  }

  // The widest type may take two accesses.
  return static_cast<int>(
      std::min<std::size_t>({vector_bytes / narrowest, 2 * vector_bytes / widest, max_lanes}));
}

}  // namespace braze::schedule
