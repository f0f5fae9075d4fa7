#include "schedule/lower/site.h"

#include <algorithm>

#include "base/error.h"
#include "base/overloaded.h"

namespace braze::schedule {

Site::Site(Scope& scope, Position row)
    : scope_(scope),
      place_(std::move(row)),
      indices_{{row_index(), place_.index}},
      values_(scope.table.formula.terms.size()) {}

Site::Site(Site& row, Position column)
    : scope_(row.scope_),
      row_(&row),
      place_(std::move(column)),
      indices_(row.indices_),
      values_(row.values_.size()) {
  indices_[column_index()] = place_.index;
  place_.exists = both(row.place_.exists, place_.exists);
  if (row.lanes() > 1) {
    place_.lanes = row.place_.lanes;
    place_.count = row.place_.count;
  }
}

Value Site::operator[](TermId id) {
  if (row_ != nullptr && !scope_.table.varies[id]) {
    return (*row_)[id];
  }
  if (!values_[id]) {
    values_[id] = compute(id);
  }
  return *values_[id];
}

Value Site::compute(TermId id) {
  const Term& term = scope_.table.formula[id];
  KernelBuilder& builder = scope_.builder;
  return match(
      term.operation, [&](const Literal& literal) { return builder.literal(literal.value); },
      [&](const Index& index) { return number(index.value, term); },
      [&](const Read& read) { return load(read, term); },
      [&](const Apply& apply) {
        std::vector<Value> operands;
        for (const TermId operand : term.operands) {
          operands.push_back((*this)[operand]);
        }
        if (apply.op == ScalarOp::bitcast) {
          return builder.bitcast(operands[0], term.type);
        }
        return apply.op == ScalarOp::cast ? builder.cast(operands[0], term.type)
                                          : builder.apply(apply.op, operands, apply.is_approximate);
      },
      [&](const Check&) { return check(id); },
      [](const Reduce&) -> Value { fail_internal("a reduction is used before its pass"); },
      [](const Scan&) -> Value { fail_internal("a scan is used before its step"); });
}

bool Site::has_uniform_checks(const Term& term) {
  bool uniform = true;
  for (const TermId operand : term.operands) {
    if (scope_.table.formula[operand].as<Check>() != nullptr) {
      uniform = (*this)[operand].type.lanes == 1 && uniform;
    }
  }
  return uniform;
}

bool Site::is_uniform(const Expr& index) const {
  return lanes() == 1 || scope_.facts.proves(place_.lanes.uniform(index));
}

Expr Site::at(const Expr& index, int lane, const std::vector<TermId>& operands) const {
  sym::Substitution indices = indices_;
  if (lane != 0) {
    indices[place_.lanes.along] = indices[place_.lanes.along] + lane;
  }
  for (const TermId operand : operands) {
    if (const auto* check = scope_.table.formula[operand].as<Check>()) {
      const Site& owner = row_ != nullptr && !scope_.table.varies[operand] ? *row_ : *this;
      const std::vector<Expr>& values = owner.checked_.at(operand);
      indices[check->symbol] = values[values.size() == 1 ? 0 : lane];
    }
  }
  return substitute(index, indices);
}

Expr Site::exists(int lane) const {
  return place_.count ? both(place_.exists, less(lane, *place_.count)) : place_.exists;
}

Value Site::number(const Expr& index, const Term& term) {
  KernelBuilder& builder = scope_.builder;
  const DType type = term.type == boolean ? boolean : builder.kernel().index_type;

  if (has_uniform_checks(term)) {
    if (is_uniform(index)) {
      return builder.cast(builder.index(at(index, 0, term.operands), type), term.type);
    }
    const std::optional<Lanes::Step> step = place_.lanes.step_of(index);
    if (step && step->size.constant() && scope_.facts.proves(step->needs)) {
      const Value ramp =
          builder.index(at(index, 0, term.operands), type, lanes(), step->size.value());
      return builder.cast(ramp, term.type);
    }
  }

  std::vector<Value> values;
  for (int lane = 0; lane < lanes(); ++lane) {
    values.push_back(builder.index(at(index, lane, term.operands), type));
  }
  return builder.cast(builder.pack(values), term.type);
}

Value Site::load(const Read& read, const Term& term) {
  KernelBuilder& builder = scope_.builder;
  const bool together = has_uniform_checks(term) && is_uniform(read.condition);
  const auto access = [&](int lane) {
    return loops::Access{read.buffer, at(read.offset, lane, term.operands),
                         both(exists(lane), at(read.condition, lane, term.operands))};
  };

  if (together && is_uniform(read.offset)) {
    return builder.load(access(0));
  }
  if (together && scope_.facts.proves(place_.lanes.consecutive(read.offset))) {
    loops::Access whole = access(0);
    whole.aligned =
        place_.lanes.aligned_inputs && scope_.facts.proves(place_.lanes.contiguous(read.offset));
    whole.count = place_.count;
    return builder.load(whole, lanes());
  }

  std::vector<Value> values;
  for (int lane = 0; lane < lanes(); ++lane) {
    values.push_back(builder.load(access(lane)));
  }
  return builder.pack(values);
}

/// The result has as many lanes as there are checked indices.
Value Site::check(TermId id) {
  KernelBuilder& builder = scope_.builder;
  const Term& term = scope_.table.formula[id];
  const Check& check = *term.as<Check>();

  Value index = (*this)[term.operands[0]];
  if (!has_uniform_checks(term) || !is_uniform(check.condition)) {
    index = builder.widen(index, lanes());
  }

  std::vector<Expr> checked;
  for (int lane = 0; lane < index.type.lanes; ++lane) {
    const Value value = builder.lane(index, lane);
    checked.push_back(builder.checked(value, check.limit));

    const Expr is_used = both(exists(lane), at(check.condition, lane, term.operands));
    builder.when(both(is_used, less(checked.back(), 0)), [&] {
      const int status = *scope_.table.formula.status;
      builder.store({status, 0}, builder.index(1, i64));
      builder.store({status, 1}, builder.cast(value, i64));
      builder.store({status, 2}, builder.index(check.limit, i64));
    });
  }
  checked_[id] = std::move(checked);
  return index;
}

void Site::store(int buffer, const Expr& offset, Value value) {
  KernelBuilder& builder = scope_.builder;
  if (lanes() == 1 || scope_.facts.proves(place_.lanes.contiguous(offset))) {
    builder.store({buffer, at(offset, 0), place_.exists, place_.count},
                  builder.widen(value, lanes()));
    return;
  }
  for (int lane = 0; lane < lanes(); ++lane) {
    builder.store({buffer, at(offset, lane), exists(lane)}, builder.lane(value, lane));
  }
}

std::optional<Value> Site::mask() {
  KernelBuilder& builder = scope_.builder;
  if (place_.count && place_.lanes.along == column_index()) {
    const Expr count = select(place_.exists, min(*place_.count, lanes()), 0);
    return builder.apply(ScalarOp::less,
                         {builder.index(0, i32, lanes(), 1), builder.index(count, i32)});
  }
  return place_.exists == 1 ? std::nullopt : std::optional(builder.index(place_.exists, boolean));
}

}  // namespace braze::schedule
