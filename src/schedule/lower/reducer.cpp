#include "schedule/lower/reducer.h"

namespace braze::schedule {
namespace {

using enum ScalarOp;

/// Combines some elements by one operation.
class Combiner {
 public:
  Combiner(KernelBuilder& builder, std::span<const Elements> elements, bool across_lanes)
      : builder_(builder), elements_(elements), across_lanes_(across_lanes) {}

  /// Combines the elements after applying `transform` to each.
  template <typename Transform>
  Value operator()(ScalarOp op, Transform transform) const {
    std::vector<Value> parts;
    for (const auto& [value, mask, column] : elements_) {
      Value part = transform(value);
      part = across_lanes_ ? builder_.fold(op, part) : part;
      if (mask) {
        const Value nothing = builder_.literal(identity_of(op, part.type.element));
        part = builder_.apply(select, {*mask, part, nothing});
      }
      parts.push_back(part);
    }

    // A tree is more accurate than a chain, and its additions can overlap.
    for (std::size_t i = 0; i + 1 < parts.size(); i += 2) {
      parts.push_back(builder_.accumulate(op, parts[i], parts[i + 1]));
    }
    return parts.back();
  }

  Value operator()(ScalarOp op) const {
    return (*this)(op, [](Value value) { return value; });
  }

 private:
  KernelBuilder& builder_;
  std::span<const Elements> elements_;
  bool across_lanes_;
};

Value number(KernelBuilder& builder, Value like, int value) {
  return builder.literal(Scalar::from_integer(like.type.element, value));
}

/// What to subtract before exp. If all elements so far are -inf, any finite number gives zeros.
Value finite_shift(KernelBuilder& builder, Value maximum) {
  const Value lowest = builder.literal(Scalar::lowest(maximum.type.element));
  const Value is_lowest = builder.apply(equal, {maximum, lowest});
  return builder.apply(select, {is_lowest, number(builder, maximum, 0), maximum});
}

bool sums_exponentials(Reducer reducer) {
  return reducer == Reducer::exponentials || reducer == Reducer::approximate_exponentials;
}

Value shifted_exp(KernelBuilder& builder, Reducer reducer, Value value, Value shift) {
  return builder.apply(exp, {builder.apply(sub, {value, shift})},
                       reducer == Reducer::approximate_exponentials);
}

ScalarOp extreme_of(Reducer search) {
  return search == Reducer::first_max ? max : min;
}

/// The column if its value is the extreme or NaN, and otherwise one after all others.
Value candidate(KernelBuilder& builder, Value value, Value column, Value extreme) {
  Value is_found = builder.apply(equal, {value, extreme});
  if (is_float(value.type.element)) {
    is_found = builder.apply(bit_or, {is_found, builder.apply(not_equal, {value, value})});
  }
  const Value none = builder.literal(Scalar::highest(column.type.element));
  return builder.apply(select, {is_found, column, none});
}

/// value / count, or the value, which is then 0, if there are no elements.
Value share(KernelBuilder& builder, Value value, Value count) {
  const Value divisor = builder.apply(max, {count, number(builder, count, 1)});
  const Value inverse =
      builder.apply(div, {number(builder, count, 1), divisor}, /*is_approximate=*/true);
  // One step of Newton's method makes the mean of equal elements exact.
  const Value rough = builder.apply(mul, {value, inverse});
  const Value rest = builder.apply(fma, {builder.apply(neg, {rough}), divisor, value});
  return builder.apply(fma, {rest, inverse, rough});
}

/// exp(x - maximum), which is 1 for an infinite maximum too.
Value share_of_maximum(KernelBuilder& builder, Value x, Value maximum) {
  return builder.apply(select, {builder.apply(equal, {x, maximum}), number(builder, x, 1),
                                builder.apply(exp, {builder.apply(sub, {x, maximum})})});
}

}  // namespace

bool searches(Reducer reducer) {
  return reducer == Reducer::first_max || reducer == Reducer::first_min;
}

std::vector<Scalar> reducer_identity(Reducer reducer, DType type) {
  if (searches(reducer)) {
    return {identity_of(extreme_of(reducer), type), Scalar::highest(i64)};
  }
  const Scalar zero = Scalar::from_integer(type, 0);
  if (sums_exponentials(reducer)) {
    return {Scalar::lowest(type), zero};
  }
  if (reducer == Reducer::moments) {
    return {zero, zero, zero};
  }
  if (reducer == Reducer::log_sum) {
    return {Scalar::lowest(type)};
  }
  return {identity_of(operation_of(reducer), type)};
}

State reduce_elements(KernelBuilder& builder, Reducer reducer, std::span<const Elements> elements,
                      bool across_lanes) {
  const Combiner combine(builder, elements, across_lanes);

  if (sums_exponentials(reducer)) {
    const Value maximum = combine(max);
    const Value shift = finite_shift(builder, maximum);
    return {maximum,
            combine(add, [&](Value x) { return shifted_exp(builder, reducer, x, shift); })};
  }
  if (reducer == Reducer::moments) {
    const Value count =
        combine(add, [&](Value x) { return number(builder, x, across_lanes ? x.type.lanes : 1); });
    const Value mean = share(builder, combine(add), count);
    return {count, mean, combine(add, [&](Value x) {
              const Value distance = builder.apply(sub, {x, mean});
              return builder.apply(mul, {distance, distance});
            })};
  }
  if (searches(reducer)) {
    const Value extreme = combine(extreme_of(reducer));
    std::vector<Elements> columns;
    for (const auto& [value, mask, column] : elements) {
      columns.push_back({candidate(builder, value, *column, extreme), mask});
    }
    return {extreme, builder.cast(Combiner(builder, columns, across_lanes)(min), i64)};
  }
  if (reducer == Reducer::log_sum) {
    const Value maximum = combine(max);
    const Value sum = combine(add, [&](Value x) { return share_of_maximum(builder, x, maximum); });
    return {builder.apply(add, {maximum, builder.apply(log, {sum})})};
  }
  return {combine(operation_of(reducer))};
}

State merge_all(KernelBuilder& builder, Reducer reducer, const State& own, const Combine& combine) {
  const auto times = [&](Value x, Value y) { return builder.apply(mul, {x, y}); };

  if (sums_exponentials(reducer)) {
    const Value maximum = combine(max, own[0]);
    const Value scale = shifted_exp(builder, reducer, own[0], finite_shift(builder, maximum));
    return {maximum, combine(add, times(own[1], scale))};
  }
  if (reducer == Reducer::moments) {
    const Value count = combine(add, own[0]);
    const Value mean = share(builder, combine(add, times(own[0], own[1])), count);
    const Value gap = builder.apply(sub, {own[1], mean});
    return {count, mean,
            combine(add, builder.accumulate(add, own[2], times(times(own[0], gap), gap)))};
  }
  if (searches(reducer)) {
    const Value extreme = combine(extreme_of(reducer), own[0]);
    return {extreme, combine(min, candidate(builder, own[0], own[1], extreme))};
  }
  if (reducer == Reducer::log_sum) {
    const Value maximum = combine(max, own[0]);
    const Value sum = combine(add, share_of_maximum(builder, own[0], maximum));
    return {builder.apply(add, {maximum, builder.apply(log, {sum})})};
  }
  return {combine(operation_of(reducer), own[0])};
}

State merge(KernelBuilder& builder, Reducer reducer, const State& a, const State& b) {
  const auto plus = [&](Value x, Value y) { return builder.accumulate(add, x, y); };
  const auto times = [&](Value x, Value y) { return builder.apply(mul, {x, y}); };

  if (sums_exponentials(reducer)) {
    const Value maximum = builder.apply(max, {a[0], b[0]});
    const Value shift = finite_shift(builder, maximum);
    const Value from_a = times(a[1], shifted_exp(builder, reducer, a[0], shift));
    const Value from_b = times(b[1], shifted_exp(builder, reducer, b[0], shift));
    return {maximum, plus(from_a, from_b)};
  }
  if (reducer == Reducer::moments) {
    // Chan's update. The order of the products keeps the last term 0 when either side is empty.
    const Value count = plus(a[0], b[0]);
    const Value gap = builder.apply(sub, {b[1], a[1]});
    // An approximate ratio errs by no more than the gap's own rounding, unless it should be 1.
    const Value ratio =
        builder.apply(select, {builder.apply(equal, {b[0], count}), number(builder, count, 1),
                               builder.apply(div, {b[0], count}, /*is_approximate=*/true)});
    const Value move = times(gap, ratio);
    const Value spread = times(times(move, a[0]), gap);
    return {count, plus(a[1], move), plus(plus(a[2], b[2]), spread)};
  }
  if (searches(reducer)) {
    const Value extreme = builder.apply(extreme_of(reducer), {a[0], b[0]});
    return {extreme, builder.apply(min, {candidate(builder, a[0], a[1], extreme),
                                         candidate(builder, b[0], b[1], extreme)})};
  }
  if (reducer == Reducer::log_sum) {
    const Value maximum = builder.apply(max, {a[0], b[0]});
    const Value other = share_of_maximum(builder, builder.apply(min, {a[0], b[0]}), maximum);
    return {plus(maximum, builder.apply(log1p, {other}))};
  }
  return {builder.accumulate(operation_of(reducer), a[0], b[0])};
}

State merge(KernelBuilder& builder, Reducer reducer, std::span<const State> states) {
  if (reducer != Reducer::moments) {
    State total = states[0];
    for (const State& next : states.subspan(1)) {
      total = merge(builder, reducer, total, next);
    }
    return total;
  }

  // Three plain sums are a quarter of the work of a chain of Chan's updates.
  const auto times = [&](Value x, Value y) { return builder.apply(mul, {x, y}); };
  const auto sum_of = [&](const auto& term) {
    Value total = term(states[0]);
    for (const State& next : states.subspan(1)) {
      total = builder.accumulate(add, total, term(next));
    }
    return total;
  };
  const Value count = sum_of([](const State& own) { return own[0]; });
  const Value first = states[0][1];
  const Value excess =
      sum_of([&](const State& own) { return times(own[0], builder.apply(sub, {own[1], first})); });
  const Value mean = builder.apply(add, {first, share(builder, excess, count)});
  return {count, mean, sum_of([&](const State& own) {
            const Value gap = builder.apply(sub, {own[1], mean});
            return builder.accumulate(add, own[2], times(times(own[0], gap), gap));
          })};
}

}  // namespace braze::schedule
