#include "schedule/formula/bias.h"

#include <algorithm>

#include "schedule/formula/indexing.h"

namespace braze::schedule {
namespace {

bool applies(const Term& term, ScalarOp op) {
  return term.as<Apply>() != nullptr && term.as<Apply>()->op == op;
}

/// The term that reads this one, if only one does, and only once, and no write.
std::optional<TermId> sole_user(const Formula& formula, TermId id) {
  auto uses = std::ranges::count(formula.writes, id, &Write::value);
  std::optional<TermId> user;
  for (TermId other = id + 1; other < std::ssize(formula.terms); ++other) {
    if (const auto count = std::ranges::count(formula[other].operands, id); count > 0) {
      uses += count;
      user = other;
    }
  }
  return uses == 1 ? user : std::nullopt;
}

/// Whether the offset counts along the last axes, which together have `width` elements.
bool is_column(const Formula& formula, const Expr& offset, const Expr& width) {
  std::vector<Expr> indices;
  std::vector<Expr> extents;
  for (auto axis = formula.axes.rbegin(); axis != formula.axes.rend(); ++axis) {
    indices.insert(indices.begin(), axis->index);
    extents.insert(extents.begin(), axis->extent);
    if (product(extents) == width) {
      return offset == flatten(indices, extents);
    }
  }
  return false;
}

}  // namespace

std::optional<BiasSplit> split_bias(const Formula& epilogue, int result, const Expr& width) {
  const auto found = std::ranges::find_if(epilogue.terms, [&](const Term& term) {
    return term.as<Read>() != nullptr && term.as<Read>()->buffer == result;
  });
  const auto read = static_cast<TermId>(found - epilogue.terms.begin());

  // Both addends of 16 bits are widened first.
  const bool is_widened = is_half(found->type);
  const std::optional<TermId> addend = is_widened ? sole_user(epilogue, read) : read;
  const std::optional<TermId> sum = addend ? sole_user(epilogue, *addend) : std::nullopt;
  if (!sum || !applies(epilogue[*sum], ScalarOp::add)) {
    return std::nullopt;
  }

  const std::vector<TermId>& addends = epilogue[*sum].operands;
  const Term* row = &epilogue[addends[addends[0] == *addend ? 1 : 0]];
  if (is_widened && applies(*row, ScalarOp::cast)) {
    row = &epilogue[row->operands[0]];
  }
  const auto* bias = row->as<Read>();
  if (bias == nullptr || row->type != found->type || bias->condition != 1 ||
      !is_column(epilogue, bias->offset, width)) {
    return std::nullopt;
  }

  const auto without_sum = [&](TermId id, TermTable& table,
                               const Remake& remake) -> std::optional<TermId> {
    if (id == *sum) {
      return remake(*addend);
    }
    // The sum is rounded already.
    if (applies(epilogue[id], ScalarOp::cast) && epilogue[id].operands[0] == *sum) {
      return table.cast(remake(*sum), epilogue[id].type);
    }
    return std::nullopt;
  };
  Formula rest = rewrite_terms(epilogue, without_sum);
  const auto* copied = rest[rest.writes[0].value].as<Read>();
  const bool is_all = rest.writes.size() == 1 && copied != nullptr && copied->buffer == result;
  return BiasSplit{bias->buffer, std::move(rest), is_all};
}

std::optional<int> take_bias(Anchored& group, PartLayout layout) {
  if (!group.epilogue || !is_half(group.type)) {
    return std::nullopt;
  }
  Anchored::Part& part = *group.epilogue;
  const auto passing = std::ranges::find(part.buffers, Anchored::passing) - part.buffers.begin();
  std::optional<BiasSplit> split =
      split_bias(part.*layout, static_cast<int>(passing), result_width(group.anchor));
  if (!split) {
    return std::nullopt;
  }
  part.*layout = std::move(split->rest);
  return part.buffers[split->bias];
}

}  // namespace braze::schedule
