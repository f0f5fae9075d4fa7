#include "support/random_generator.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "graph/ops/registry.h"
#include "graph/shape.h"
#include "support/random_anchors.h"
#include "support/random_draft.h"

namespace braze::support {
namespace {

using namespace graph;

Value positive(Value x) {
  return apply(ScalarOp::abs, {x}) + 0.5;
}

std::optional<Item> unary_float(ScalarOp op, const Item& x) {
  switch (op) {
    case ScalarOp::neg:
    case ScalarOp::abs:
      return Item{apply(op, {x.value}), x.bound, x.exact};
    case ScalarOp::floor:
    case ScalarOp::ceil:
    case ScalarOp::trunc:
    case ScalarOp::round:
      return x.exact ? std::optional(Item{apply(op, {x.value}), x.bound + 1}) : std::nullopt;
    case ScalarOp::sqrt:
    case ScalarOp::rsqrt:
    case ScalarOp::log:
    case ScalarOp::log10:
    case ScalarOp::log1p:
      return Item{apply(op, {positive(x.value)}), 3, false};
    case ScalarOp::log2:
      return Item{apply(op, {positive(x.value)}), 5, false};
    case ScalarOp::exp:
    case ScalarOp::exp2:
    case ScalarOp::expm1:
      return Item{apply(op, {x.value}), std::exp(x.bound), false};
    default:
      return Item{apply(op, {x.value}), 1, false};
  }
}

std::optional<Item> binary_float(ScalarOp op, const Item& x, const Item& y) {
  switch (op) {
    case ScalarOp::max:
    case ScalarOp::min:
      return Item{apply(op, {x.value, y.value}), std::max(x.bound, y.bound), x.exact && y.exact};
    case ScalarOp::mul:
      return Item{x.value * y.value, x.bound * y.bound, false};
    case ScalarOp::div:
      return Item{x.value / positive(y.value), 2 * x.bound, false};
    case ScalarOp::atan2:
      return Item{apply(op, {positive(x.value), y.value}), 4, false};
    case ScalarOp::pow:
      return Item{apply(op, {positive(x.value), clip(y.value, -2, 2)}),
                  std::max(4.0, (x.bound + 1) * (x.bound + 1)), false};
    case ScalarOp::trunc_mod:
      if (!x.exact || !y.exact) {
        return std::nullopt;
      }
      return Item{apply(op, {x.value, apply(ScalarOp::max, {y.value, 0.25})}), x.bound};
    default:
      return Item{apply(op, {x.value, y.value}), x.bound + y.bound, false};
  }
}

std::optional<Item> pointwise(Draft& draft, const Item& x) {
  ScalarOpInfo row{};
  do {
    row = scalar_ops[draft.random.below(static_cast<std::size_t>(ScalarOp::bitcast))];
  } while (row.rule >= TypeRule::comparison || !accepts(row.op, x.value.type()));
  if (is_float(x.value.type()) && draft.random.one_in(3)) {
    row = info(draft.random.pick({ScalarOp::add, ScalarOp::sub, ScalarOp::mul}));
  }

  const Item y = row.arity >= 2 ? draft.partner(x.value.type(), x.value.shape()) : x;
  if (row.op == ScalarOp::fma) {
    return Item{apply(row.op, {x.value, y.value, x.value}), x.bound * (y.bound + 1), false};
  }
  if (is_float(x.value.type())) {
    return row.arity == 2 ? binary_float(row.op, x, y) : unary_float(row.op, x);
  }
  return Item{row.arity == 2 ? apply(row.op, {x.value, y.value}) : apply(row.op, {x.value})};
}

/// Work that does not depend on what came before.
std::optional<Item> start_again(Draft& draft, const Item&) {
  return pointwise(draft, draft.fresh_input());
}

std::optional<Item> activate(Draft& draft, const Item& x) {
  if (!is_float(x.value.type())) {
    return std::nullopt;
  }
  const auto function = draft.random.pick({relu, silu, gelu, gelu_tanh});
  return Item{function(x.value), x.bound, x.exact && function == relu};
}

/// A comparison, and as a rule a select on it.
std::optional<Item> choose(Draft& draft, const Item& x) {
  const Shape& shape = x.value.shape();
  const Item left = x.exact ? x : draft.partner(draft.random_type(), shape);
  const Item right = draft.partner(left.value.type(), shape);
  if (!left.exact || !right.exact) {
    return std::nullopt;
  }

  const ScalarOp op = draft.random.pick(
      {ScalarOp::equal, ScalarOp::not_equal, ScalarOp::less, ScalarOp::less_equal});
  const Value condition = apply(op, {left.value, right.value});
  if (draft.random.one_in(5)) {
    return Item{condition};
  }
  const Item y = draft.partner(x.value.type(), shape);
  return Item{where(condition, x.value, y.value), std::max(x.bound, y.bound), x.exact && y.exact};
}

std::optional<Item> cast(Draft& draft, const Item& x) {
  const DType type = draft.random_type();
  if (!is_float(type)) {
    return x.exact ? std::optional(Item{draft.builder.cast(x.value, type)}) : std::nullopt;
  }
  if (is_integer(x.value.type())) {
    draft.output(draft.builder.cast(x.value, type));
    return Item{draft.builder.cast(apply(ScalarOp::trunc_mod, {x.value, 5}), type), 4};
  }
  return Item{draft.builder.cast(x.value, type), std::max(x.bound, 1.0), x.exact};
}

Value shuffled(Draft& draft, Value x) {
  std::vector<int> permutation = axis_range(0, x.rank());
  for (int i = x.rank(); i > 1; --i) {
    std::swap(permutation[i - 1], permutation[draft.random.below(i)]);
  }
  return draft.builder.transpose(x, permutation);
}

std::optional<Item> transpose(Draft& draft, const Item& x) {
  return moved(x, shuffled(draft, x.value));
}

/// Merges, splits or swaps sizes.
std::optional<Item> reshape(Draft& draft, const Item& x) {
  Shape shape = x.value.shape();
  const auto at = shape.begin() + draft.random.below(shape.size());
  const sym::Expr size = *at;  // NOLINT(performance-unnecessary-copy-initialization): erased
  if (at + 1 != shape.end() && draft.random.one_in(2)) {
    at[1] = at[1] * size;
    shape.erase(at);
  } else if (at + 1 != shape.end() && draft.random.one_in(3)) {
    std::swap(at[0], at[1]);
  } else if (shape.size() < max_rank) {
    const sym::Expr factor = size.kind() == sym::Kind::product ? size.operands()[0]
                             : size.divisor() % 4 == 0         ? 4
                             : size.divisor() % 3 == 0         ? 3
                                                               : 1;
    *at = sym::exact_quotient(size, factor).value_or(size / factor);
    shape.insert(at + draft.random.below(2), factor);
  }
  return moved(x, draft.builder.reshape(x.value, shape));
}

std::optional<Item> slice(Draft& draft, const Item& x) {
  const int axis = draft.random.below(x.value.rank());
  const sym::Expr half = x.value.size(axis) / 2;
  const std::int64_t step = draft.random.pick({1, 1, 1, 2, 3, -1, -2});
  const sym::Expr other = draft.random.pick(x.value.shape());
  const sym::Expr low = draft.random.pick<sym::Expr>({0, 0, 0, 1, 2, -3, half, other / 4});
  const sym::Expr high = draft.random.pick<sym::Expr>({INT64_MAX, INT64_MAX, -1, 5, half, other});
  const Value part = step > 0 ? graph::slice(x.value, axis, low, high, step)
                              : graph::slice(x.value, axis, high, low == 0 ? INT64_MIN : low, step);
  return typical(part.size(axis)) > 0 ? std::optional(moved(x, part)) : std::nullopt;
}

std::optional<Item> broadcast(Draft& draft, const Item& x) {
  if (x.value.rank() == max_rank) {
    return std::nullopt;
  }
  const int axis = draft.random.below(x.value.rank() + 1);
  const Value expanded = expand_dims(x.value, {axis});
  Shape shape = expanded.shape();
  shape[axis] = draft.random.pick(draft.pool.front().value.shape());
  return moved(x, draft.builder.broadcast(expanded, shape));
}

std::optional<Item> concat(Draft& draft, const Item& x) {
  const int axis = draft.random.below(x.value.rank());
  if (draft.random.one_in(3)) {
    const int before = draft.random.below(3);
    return Item{pad(x.value, axis, before, draft.random.below(4), 1), std::max(x.bound, 1.0),
                x.exact};
  }

  Item joined = x;
  std::vector<Value> parts = {x.value};
  for (int i = draft.random.between(1, 2); i > 0; --i) {
    Shape shape = x.value.shape();
    shape[axis] = draft.random.one_in(2) ? shape[axis] : draft.random_size();
    const Item part = shape == x.value.shape() ? draft.partner(x.value.type(), shape)
                                               : draft.input(x.value.type(), shape);
    parts.insert(parts.begin() + draft.random.below(2), draft.builder.broadcast(part.value, shape));
    joined = {x.value, std::max(joined.bound, part.bound), joined.exact && part.exact};
  }
  return moved(joined, draft.builder.concat(parts, axis));
}

std::optional<Item> gather(Draft& draft, const Item& x) {
  const int axis = draft.random.below(x.value.rank());
  const bool elementwise = draft.random.one_in(2);
  Shape shape = x.value.shape();
  shape[axis] = draft.random_size();
  if (!elementwise) {
    shape.resize(draft.random.below(x.value.rank() < 4 ? 3 : 2));
    std::ranges::generate(shape, [&] { return draft.random_size(); });
  }

  const Value places = draft.indices(shape, x.value.size(axis));
  return moved(x, elementwise ? draft.builder.gather_elements(x.value, places, axis)
                              : draft.builder.gather(x.value, places, axis));
}

std::vector<int> random_axes(Draft& draft, Value x) {
  std::vector<int> axes = axis_range(0, x.rank());
  std::erase_if(axes, [&](int) { return !draft.random.one_in(2); });
  return axes.empty() || draft.random.one_in(3) ? std::vector{x.rank() - 1} : axes;
}

/// At least 1, so that it can divide.
sym::Expr count_of(Value x, const std::vector<int>& axes) {
  sym::Expr count = 1;
  for (const int axis : axes) {
    count = count * x.size(axis);
  }
  return sym::max(count, 1);
}

ScalarOp combination(Draft& draft) {
  using enum ScalarOp;
  return draft.random.pick({add, add, max, min, mul});
}

/// Factors of which `count` have a product of at most exp(x's bound).
Value near_one(Value x, const sym::Expr& count) {
  return 1 + widen(x) / count;
}

std::optional<Item> reduce(Draft& draft, const Item& x) {
  const std::vector<int> axes = random_axes(draft, x.value);
  const bool keep = !draft.random.one_in(3);
  const ScalarOp op = combination(draft);
  if (x.exact && draft.random.one_in(6)) {
    return Item{(op == ScalarOp::add ? argmax : argmin)(x.value, axes[0], keep)};
  }
  if (!accepts(op, x.value.type())) {
    return std::nullopt;
  }
  if (!is_float(x.value.type())) {
    return Item{graph::reduce(op, x.value, axes, keep)};
  }

  const sym::Expr count = count_of(x.value, axes);
  if (op == ScalarOp::mul) {
    return Item{convert(graph::reduce(op, near_one(x.value, count), axes, keep), x.value.type()),
                std::exp(x.bound), false};
  }

  if (op == ScalarOp::add && draft.random.one_in(4)) {
    return Item{variance(x.value, axes, keep), 4 * x.bound * x.bound, false};
  }

  const Value result = graph::reduce(op, x.value, axes, keep);
  if (draft.random.one_in(2)) {
    draft.output(result);
  }
  // The maximum of nothing is -inf.
  return op == ScalarOp::add
             ? Item{result / count, x.bound, false}
             : Item{clip(result, -largest_tame, largest_tame), largest_tame, x.exact};
}

std::optional<Item> scan(Draft& draft, const Item& x) {
  const int axis = draft.random.below(x.value.rank());
  const ScalarOp op = combination(draft);
  if (!accepts(op, x.value.type())) {
    return std::nullopt;
  }
  if (op == ScalarOp::mul && is_float(x.value.type())) {
    const Value factors = near_one(x.value, count_of(x.value, {axis}));
    return Item{draft.builder.scan(op, factors, axis), std::exp(x.bound), false};
  }
  const Value result = draft.builder.scan(op, x.value, axis);
  return op == ScalarOp::add && is_float(result.type())
             ? Item{result / count_of(result, {axis}), x.bound, false}
             : moved(x, result);
}

std::optional<Item> scatter(Draft& draft, const Item& x) {
  const int axis = draft.random.below(x.value.rank());
  const sym::Expr& size = x.value.size(axis);
  const ScalarOp op = combination(draft);
  if (draft.random.one_in(4)) {
    const Value backwards = size - 1 - draft.builder.iota(i64, x.value.shape(), axis);
    return moved(x, draft.builder.scatter(std::nullopt, x.value, backwards, x.value, axis));
  }
  if (!accepts(op, x.value.type())) {
    return std::nullopt;
  }

  Shape whole = x.value.shape();
  whole[axis] =
      draft.random.pick<sym::Expr>({size, size, 3, 100, draft.random.pick(x.value.shape())});
  Shape shape = draft.random.one_in(2) ? x.value.shape() : Shape(x.value.rank(), 1);
  shape[axis] = size;
  const Value places = draft.indices(shape, whole[axis]);
  const Item data = draft.partner(x.value.type(), whole);
  const sym::Expr count = count_of(x.value, {axis});
  const bool rounds = is_float(x.value.type()) && (op == ScalarOp::add || op == ScalarOp::mul);
  const Value updates =
      rounds && op == ScalarOp::mul ? convert(near_one(x.value, count), x.value.type()) : x.value;

  const Value result =
      draft.builder.scatter(op, draft.builder.broadcast(data.value, whole), places, updates, axis);
  return !rounds               ? Item{result, std::max(x.bound, data.bound), x.exact && data.exact}
         : op == ScalarOp::add ? Item{result / count, x.bound + data.bound, false}
                               : Item{result, std::exp(x.bound) * data.bound, false};
}

/// A reduction whose result feeds back into its operand.
std::optional<Item> normalise(Draft& draft, const Item& x) {
  const Value v = x.value;
  const std::vector<int> axes = random_axes(draft, v);
  if (!is_float(v.type())) {
    return Item{apply(ScalarOp::bit_xor, {v, graph::reduce(ScalarOp::max, v, axes, true)})};
  }

  // A large epsilon keeps rows that are nearly constant from magnifying their rounding errors.
  constexpr double epsilon = 0.25;
  switch (draft.random.below(5)) {
    case 0:
      return Item{softmax(v, axes), 1, false};
    case 1:
      return Item{graph::call_op("log_softmax", {v, axes}), 2 * x.bound + 11, false};
    case 2:
      return Item{layer_norm(v, axes, epsilon), 4 * x.bound, false};
    case 3:
      return Item{v * apply(ScalarOp::rsqrt, {mean(v * v, axes, true) + epsilon}), 2 * x.bound,
                  false};
    default:
      return Item{v - graph::reduce(ScalarOp::max, v, axes, true), 2 * x.bound, false};
  }
}

/// All or the first few of the elements in order, and sometimes their positions too.
std::optional<Item> sort(Draft& draft, const Item& x) {
  const int axis = draft.random.below(x.value.rank());
  const Item keys = x.exact ? x : draft.input(draft.random_type(), x.value.shape());
  const sym::Expr& length = x.value.size(axis);
  const auto count = draft.random.pick<sym::Expr>({length, length / 2, sym::min(length, 3)});
  const Value places = draft.builder.sort(keys.value, {axis, draft.random.one_in(2)}, count);
  if (draft.random.one_in(3)) {
    draft.output(places);
  }
  return moved(x, draft.builder.gather_elements(x.value, places, axis));
}

/// Elements along the last axis conflict with those that are equal to them, or greater.
std::optional<Item> suppress(Draft& draft, const Item& x) {
  const int rank = x.value.rank();
  const sym::Expr& length = x.value.size(-1);
  if (rank == max_rank || typical(sym::product(x.value.shape()) * length) > typical_elements) {
    return std::nullopt;
  }
  const Value keys = (x.exact ? x : draft.input(draft.random_type(), x.value.shape())).value;
  const ScalarOp op = draft.random.pick({ScalarOp::equal, ScalarOp::less});
  const Value earlier = expand_dims(keys, {rank});
  const Value conflicts = apply(op, {earlier, expand_dims(keys, {rank - 1})});
  const auto limit = draft.random.pick<sym::Expr>({length, length / 2, 3});
  return moved(x, where(draft.builder.suppress(conflicts, limit), x.value, 0));
}

/// Gives nothing if the step that is drawn does not suit x.
std::optional<Item> step(Draft& draft, const Item& x) {
  using Step = std::optional<Item> (*)(Draft&, const Item&);
  const Step chosen =
      x.value.rank() == 0 || draft.random.below(5) < 2
          ? draft.random.pick<Step>({pointwise, pointwise, pointwise, pointwise, pointwise, choose,
                                     cast, cast, broadcast, activate, start_again})
          : draft.random.pick<Step>({transpose, transpose, reshape, reshape, slice,    slice,
                                     concat,    concat,    gather,  reduce,  reduce,   reduce,
                                     normalise, normalise, matmul,  layer,   convolve, attend,
                                     scan,      scatter,   slide,   sort,    suppress});
  return chosen(draft, x);
}

Item tamed(const Item& item) {
  if (!is_float(item.value.type()) || item.bound <= largest_tame) {
    return item;
  }
  const double scale = std::exp2(-std::ceil(std::log2(item.bound / 2)));
  return {item.value * scale, item.bound * scale, false};
}

void mark(const Builder& builder, NodeId id, std::vector<bool>& read) {
  if (!read[id]) {
    read[id] = true;
    for (const NodeId operand : builder.node(id).operands) {
      mark(builder, operand, read);
    }
  }
}

}  // namespace

Graph generate_graph(std::uint64_t seed, const RandomOptions& options) {
  Draft draft(seed, options);
  std::vector<Item>& pool = draft.pool;
  pool.push_back(draft.fresh_input());
  for (int made = 0, tried = 0; made < options.steps && tried < 20 * options.steps; ++tried) {
    const std::optional<Item> item =
        step(draft, draft.random.one_in(4) ? draft.random.pick(pool) : pool.back());
    const std::int64_t elements = item ? typical(sym::product(item->value.shape())) : 0;
    if (0 < elements && elements <= typical_elements) {
      pool.push_back(tamed(*item));
      ++made;
    }
  }

  // Whatever nothing else reads is an output, so that no step is dead code.
  std::vector<bool> read(pool.back().value.id() + 1);
  for (std::size_t i = pool.size(); i-- > 0;) {
    const NodeId id = pool[i].value.id();
    read.resize(std::max<std::size_t>(read.size(), id + 1));
    if (!read[id] || draft.random.one_in(8)) {
      draft.output(pool[i].value);
      mark(draft.builder, id, read);
    }
  }
  return draft.builder.finish();
}

}  // namespace braze::support
