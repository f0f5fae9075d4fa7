#include "schedule/lower/site.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/overloaded.h"

namespace braze::schedule {
namespace {

/// What a GPU's widest access must be aligned to.
constexpr int widest_access_bytes = 16;

/// The widest vector of the kernel IR.
constexpr int most_joined_lanes = 256;

/// One vector that starts with all their lanes.
Value joined(KernelBuilder& builder, std::vector<Value> vectors) {
  while (vectors.size() > 1) {
    std::vector<int> lanes(2 * static_cast<std::size_t>(vectors[0].type.lanes));
    std::iota(lanes.begin(), lanes.end(), 0);
    std::vector<Value> pairs;
    for (std::size_t i = 0; i < vectors.size(); i += 2) {
      pairs.push_back(
          builder.permute(vectors[i], vectors[std::min(i + 1, vectors.size() - 1)], lanes));
    }
    vectors = std::move(pairs);
  }
  return vectors[0];
}

/// `count` lanes, of which each is the one that `source` names.
Value picked(KernelBuilder& builder, Value vector, int count,
             const std::function<int(int)>& source) {
  std::vector<int> lanes(count);
  std::iota(lanes.begin(), lanes.end(), 0);
  std::ranges::transform(lanes, lanes.begin(), source);
  return builder.permute(vector, vector, std::move(lanes));
}

/// Checks all the lanes of an index with one branch, behind which `report` looks at each. Those
/// that are out of range then read the first element, so that no load needs a branch either.
std::vector<Expr> readable_places(Scope& scope, Value index, const Expr& limit,
                                  const std::function<void()>& report) {
  KernelBuilder& builder = scope.builder;
  const Value end = builder.cast(builder.index(limit, i64), u64);
  const Value is_outside = builder.apply(ScalarOp::less_equal, {end, builder.cast(index, u64)});
  const Value any = builder.fold(ScalarOp::max, builder.cast(is_outside, i32));
  builder.when(less(builder.checked(any, 1), 0), report);

  const Value zero = builder.literal(Scalar::from_integer(index.type.element, 0));
  const Value safe = builder.apply(ScalarOp::select, {is_outside, zero, index});
  const bool has_first = scope.facts.proves(less(0, limit));
  std::vector<Expr> places;
  for (int lane = 0; lane < index.type.lanes; ++lane) {
    const Expr place = builder.checked(builder.lane(safe, lane), limit);
    places.push_back(has_first ? builder.name(place, sym::non_negative) : place);
  }
  return places;
}

}  // namespace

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
  if (place_.lanes.period != 0 && change_of(id) == Change::with_period &&
      compute_type(term.type) == term.type) {
    return compute_by_period(id);
  }
  return match(
      term.operation, [&](const Literal& literal) { return builder.literal(literal.value); },
      [&](const Index& index) { return number(index.value, term); },
      [&](const Read& read) { return load(read, term); },
      [&](const Apply& apply) {
        if (const auto* test = scope_.table.formula[term.operands[0]].as<Index>();
            apply.op == ScalarOp::select && test != nullptr &&
            !mentions(test->value, place_.lanes.along)) {
          // Of a concatenation whose part is known, only that part is computed.
          if (const std::optional<std::int64_t> holds = at(test->value, 0).constant()) {
            return (*this)[term.operands[*holds != 0 ? 1 : 2]];
          }
        }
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

Site::Change Site::change_of(TermId id) {
  const Table& table = scope_.table;
  for (auto next = static_cast<TermId>(changes_.size()); next < std::ssize(values_); ++next) {
    const Term& term = table.formula[next];
    Change change = values_[next] || term.as<Check>() != nullptr ? Change::any : Change::none;
    for (const TermId operand : term.operands) {
      change = std::max(change, changes_[operand]);
    }
    for (const Expr& index : expressions_of(term)) {
      if (change != Change::any && !is_uniform(index)) {
        change = place_.lanes.changes_with_period(index) ? Change::with_period : Change::any;
      }
    }
    changes_.push_back(table.varies[next] ? change : Change::none);
  }
  return changes_[id];
}

Value Site::compute_by_period(TermId id) {
  KernelBuilder& builder = scope_.builder;
  const Expr& period = place_.lanes.period;
  const Expr left = period - place_.index % period;
  const Expr wraps = less(left, min(place_.count.value_or(lanes()), lanes()));
  const Value first = Site(*row_, {place_.index, exists(0)})[id];
  const Value last = Site(*row_, {place_.index + (lanes() - 1), both(place_.exists, wraps)})[id];

  const DType type = builder.kernel().index_type;
  const Value lane = builder.index(0, type, lanes(), 1);
  const Value is_early = builder.apply(ScalarOp::less, {lane, builder.index(left, type)});
  return builder.apply(ScalarOp::select, {is_early, first, last});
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

std::optional<std::int64_t> Site::step_of(const Expr& offset) const {
  const std::optional<Lanes::Step> step = lanes() > 1 ? place_.lanes.step_of(offset) : std::nullopt;
  return step && scope_.facts.proves(step->needs) ? step->size.constant() : std::nullopt;
}

Expr Site::at(const Expr& index, int lane, const std::vector<TermId>& operands) const {
  const Expr& along = place_.lanes.along;
  return bound(lane == 0 ? index : substitute(index, {{along, along + lane}}), lane, operands);
}

std::vector<Expr> Site::in_each_lane(const Expr& index, const std::vector<TermId>& operands) const {
  std::vector<Expr> all = place_.lanes.in_each_lane(index, scope_.facts);
  for (int lane = 0; lane < lanes(); ++lane) {
    all[lane] = bound(all[lane], lane, operands);
  }
  return all;
}

Expr Site::bound(const Expr& index, int lane, const std::vector<TermId>& operands) const {
  sym::Substitution indices = indices_;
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
    if (const auto range = type == boolean ? range_where(index, term) : std::nullopt) {
      return is_within(*range);
    }
  }

  std::vector<Value> values;
  for (const Expr& each : in_each_lane(index, term.operands)) {
    values.push_back(builder.index(each, type));
  }
  return builder.cast(builder.pack(values), term.type);
}

Value Site::load(const Read& read, const Term& term) {
  KernelBuilder& builder = scope_.builder;
  const bool together = has_uniform_checks(term) && is_uniform(read.condition);
  loops::Access whole{read.buffer, at(read.offset, 0, term.operands),
                      both(exists(0), at(read.condition, 0, term.operands))};

  if (together && is_uniform(read.offset)) {
    return builder.load(whole);
  }
  const std::int64_t step = together ? step_of(read.offset).value_or(0) : 0;
  if (step == 1) {
    whole.aligned =
        place_.lanes.aligned_inputs && scope_.facts.proves(place_.lanes.contiguous(read.offset));
    whole.count = place_.count;
    return builder.load(whole, lanes());
  }
  if (step == -1 && !place_.count) {
    whole.index = whole.index - (lanes() - 1);
    whole.aligned =
        !place_.lanes.aligned_access ||
        (place_.lanes.aligned_inputs && scope_.facts.proves(divisible(whole.index, lanes())));
    return picked(builder, builder.load(whole, lanes()), lanes(),
                  [&](int lane) { return lanes() - 1 - lane; });
  }
  if (const int ways = interleaving_of(step);
      ways > 1 && term.operands.empty() && place_.lanes.aligned_inputs) {
    if (const std::optional<Value> value = load_interleaved(read, ways)) {
      return *value;
    }
  }

  if (const std::optional<std::int64_t> own = step_of(read.offset);
      own && std::abs(*own) <= 1 && has_uniform_checks(term)) {
    if (const std::optional<Range> range = range_where(read.condition, term)) {
      return load_range(read.buffer, whole.index, *own, inside(*range));
    }
  }

  const std::vector<Expr> offsets = in_each_lane(read.offset, term.operands);
  const std::vector<Expr> conditions = in_each_lane(read.condition, term.operands);
  std::vector<Value> values;
  for (int lane = 0; lane < lanes(); ++lane) {
    values.push_back(
        builder.load({read.buffer, offsets[lane], both(exists(lane), conditions[lane])}));
  }
  return builder.pack(values);
}

std::optional<Site::Range> Site::range_where(const Expr& condition, const Term& term) const {
  if (place_.lanes.aligned_access) {
    return std::nullopt;
  }

  Range range{1, 0, lanes()};
  for (const Expr& part :
       condition.kind() == sym::Kind::all ? condition.operands() : std::span(&condition, 1)) {
    if (is_uniform(part)) {
      range.condition = both(range.condition, at(part, 0, term.operands));
      continue;
    }
    const Expr slack =
        part.kind() == sym::Kind::less_equal ? part.operands()[1] - part.operands()[0] : 0;
    const std::int64_t step = step_of(slack).value_or(0);
    if (step == 1) {
      range.first = max(range.first, -at(slack, 0, term.operands));
    } else if (step == -1) {
      range.end = min(range.end, at(slack, 0, term.operands) + 1);
    } else {
      return std::nullopt;
    }
  }
  return range;
}

Site::Range Site::inside(const Range& range) const {
  return {both(range.condition, place_.exists), range.first,
          min(range.end, place_.count.value_or(lanes()))};
}

Expr Site::has_lanes(const Range& range) {
  return both(range.condition, less(range.first, range.end));
}

Value Site::is_within(const Range& range) {
  KernelBuilder& builder = scope_.builder;
  const Value lane = builder.index(0, i32, lanes(), 1);
  const Value has_begun =
      builder.apply(ScalarOp::less_equal, {builder.index(min(range.first, lanes()), i32), lane});
  const Expr end = select(range.condition, max(range.end, 0), 0);
  return builder.apply(ScalarOp::bit_and,
                       {has_begun, builder.apply(ScalarOp::less, {lane, builder.index(end, i32)})});
}

Value Site::load_range(loops::BufferId buffer, const Expr& offset, std::int64_t step,
                       const Range& range) {
  KernelBuilder& builder = scope_.builder;
  const auto& [condition, first, end] = range;

  if (step == 0) {
    const Value value = builder.load({buffer, offset, has_lanes(range)});
    const Value zero = builder.literal(Scalar::from_integer(value.type.element, 0));
    return builder.apply(ScalarOp::select, {is_within(range), value, zero});
  }
  if (step == 1) {
    return builder.load({buffer, offset, condition, end, /*aligned=*/true, first}, lanes());
  }
  const loops::Access backwards{buffer,          offset - (lanes() - 1), condition,
                                lanes() - first, /*aligned=*/true,       lanes() - end};
  return picked(builder, builder.load(backwards, lanes()), lanes(),
                [&](int lane) { return lanes() - 1 - lane; });
}

std::vector<loops::Access> Site::runs(const loops::Access& first, int ways, int spare) const {
  const int width = lanes() * (ways & -ways);
  const auto size =
      static_cast<int>(size_of(scope_.builder.kernel().buffers[first.buffer].element));
  const int alignment =
      place_.lanes.aligned_access ? std::min(width, widest_access_bytes / size) : 1;
  if (lanes() * ways > most_joined_lanes ||
      !scope_.facts.proves(divisible(first.index, alignment))) {
    return {};
  }

  const Expr length = min(place_.count.value_or(lanes()), lanes()) * ways - spare;
  std::vector<loops::Access> all;
  for (int done = 0; done < lanes() * ways; done += width) {
    loops::Access& run = all.emplace_back(first);
    run.index = first.index + done;
    if (less(length - done, width) != 0) {
      run.count = length - done;
    }
  }
  return all;
}

/// The reads that differ by a constant fall into sets of one step's length, which share their
/// loads. Those end at the last element that is read, beyond which the buffer may end.
std::optional<Value> Site::load_interleaved(const Read& read, int ways) {
  std::vector<std::int64_t> distances;
  for (const Term& term : scope_.table.formula.terms) {
    const auto* other = term.as<Read>();
    if (other != nullptr && other->buffer == read.buffer && other->condition == read.condition) {
      distances.push_back((other->offset - read.offset).constant().value_or(0));
    }
  }
  const std::int64_t start = std::ranges::min(distances) % ways;
  std::erase_if(distances,
                [&](auto distance) { return distance < start || distance >= start + ways; });
  const auto [least, most] = std::ranges::minmax(distances);

  const Expr first = read.offset + least;
  const std::tuple key(read.buffer, first.fingerprint(), read.condition.fingerprint());
  if (!interleaved_.contains(key)) {
    const loops::Access access{read.buffer, at(first, 0),
                               both(place_.exists, at(read.condition, 0))};
    std::vector<Value> vectors;
    for (const loops::Access& run : runs(access, ways, ways - 1 - static_cast<int>(most - least))) {
      vectors.push_back(scope_.builder.load(run, lanes() * (ways & -ways)));
    }
    if (vectors.empty()) {
      return std::nullopt;
    }
    interleaved_.emplace(key, joined(scope_.builder, std::move(vectors)));
  }
  const auto own = static_cast<int>(-least);
  return picked(scope_.builder, interleaved_.at(key), lanes(),
                [&](int lane) { return lane * ways + own; });
}

/// The result has as many lanes as there are checked indices.
Value Site::check(TermId id) {
  KernelBuilder& builder = scope_.builder;
  const Term& term = scope_.table.formula[id];
  const Check& check = *term.as<Check>();

  Value index = (*this)[term.operands[0]];
  const bool is_shared = index.type.lanes == 1 && has_uniform_checks(term);
  const std::optional<Range> range = is_shared ? range_where(check.condition, term) : std::nullopt;
  if (!range && !(is_shared && is_uniform(check.condition))) {
    index = builder.widen(index, lanes());
  }

  const auto check_lanes = [&] {
    std::vector<Expr> checked;
    for (int lane = 0; lane < index.type.lanes; ++lane) {
      const Value value = builder.lane(index, lane);
      checked.push_back(builder.checked(value, check.limit));

      const Expr is_used = range ? has_lanes(inside(*range))
                                 : both(exists(lane), at(check.condition, lane, term.operands));
      builder.when(both(is_used, less(checked.back(), 0)), [&] {
        const int status = *scope_.table.formula.status;
        builder.store({status, 0}, builder.index(check_tag(), i64));
        builder.store({status, 1}, builder.cast(value, i64));
        builder.store({status, 2}, builder.index(check.limit, i64));
      });
    }
    return checked;
  };

  const auto& scatter = scope_.table.formula.scatter;
  const bool is_cpu_vector = index.type.lanes > 1 && !place_.lanes.aligned_access;
  checked_[id] = is_cpu_vector && !(scatter && scatter->check == id)
                     ? readable_places(scope_, index, check.limit, check_lanes)
                     : check_lanes();
  return index;
}

void Site::write(std::span<const Write> writes) {
  KernelBuilder& builder = scope_.builder;
  while (!writes.empty()) {
    const Write& first = writes[0];
    const int ways = interleaving_of(step_of(first.offset).value_or(1));
    int count = 1;
    while (count < ways && count < std::ssize(writes) && writes[count].buffer == first.buffer &&
           writes[count].offset == first.offset + count) {
      ++count;
    }

    const std::vector<loops::Access> all =
        ways > 1 && count == ways
            ? runs({first.buffer, at(first.offset, 0), place_.exists}, ways, 0)
            : std::vector<loops::Access>();
    if (all.empty()) {
      write(first);
      writes = writes.subspan(1);
      continue;
    }

    std::vector<Value> vectors;
    for (const Write& each : writes.first(ways)) {
      vectors.push_back(builder.widen((*this)[each.value], lanes()));
    }
    const Value whole = joined(builder, std::move(vectors));
    const int width = lanes() * (ways & -ways);
    for (int i = 0; i < std::ssize(all); ++i) {
      builder.store(all[i], picked(builder, whole, width, [&](int lane) {
                      return (i * width + lane) % ways * lanes() + (i * width + lane) / ways;
                    }));
    }
    writes = writes.subspan(ways);
  }
}

void Site::store(int buffer, const Expr& offset, Value value) {
  KernelBuilder& builder = scope_.builder;
  if (lanes() == 1 || scope_.facts.proves(place_.lanes.contiguous(offset))) {
    builder.store({buffer, at(offset, 0), place_.exists, place_.count},
                  builder.widen(value, lanes()));
    return;
  }
  const std::vector<Expr> offsets = in_each_lane(offset, {});
  for (int lane = 0; lane < lanes(); ++lane) {
    builder.store({buffer, offsets[lane], exists(lane)}, builder.lane(value, lane));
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
