#include "support/random_generator.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "graph/ops/registry.h"
#include "graph/shape.h"
#include "support/random.h"
#include "symbolic/tape.h"

namespace braze::support {
namespace {

using namespace graph;

/// Floats beyond this are scaled down before they are used again.
constexpr double largest_tame = 8;
/// The most elements of a tensor when every symbol has its typical size.
constexpr std::int64_t typical_elements = 5000;

struct Item {
  Value value;
  /// For floats, a bound on the magnitude.
  double bound = 2;
  /// Whether every device computes the very same numbers.
  bool exact = true;
};

std::int64_t typical(const sym::Expr& size) {
  Sample sample;
  for (const sym::Expr& symbol : sym::symbols_of(size)) {
    sample[symbol] = typical_size;
  }
  return sym::evaluate(size, sample);
}

Value positive(Value x) {
  return apply(ScalarOp::abs, {x}) + 0.5;
}

/// Each step draws its random numbers in separate statements, so that no compiler's order of
/// evaluation changes the program.
class Generator {
 public:
  Generator(std::uint64_t seed, const RandomOptions& options) : random_(seed), options_(options) {
    symbols_ = {sym::symbol("a"), sym::symbol("b", {random_.below(2), sym::no_upper_bound}),
                random_.one_in(3) ? sym::symbol("c", {0, 4096}, 8) : sym::symbol("c")};
  }

  Graph run() {
    pool_.push_back(fresh_input());
    for (int made = 0, tried = 0; made < options_.steps && tried < 20 * options_.steps; ++tried) {
      const std::optional<Item> item = step(random_.one_in(4) ? random_.pick(pool_) : pool_.back());
      const std::int64_t elements = item ? typical(sym::product(item->value.shape())) : 0;
      if (0 < elements && elements <= typical_elements) {
        pool_.push_back(tamed(*item));
        ++made;
      }
    }

    // Whatever nothing else reads is an output, so that no step is dead code.
    std::vector<bool> read(pool_.back().value.id() + 1);
    for (std::size_t i = pool_.size(); i-- > 0;) {
      const NodeId id = pool_[i].value.id();
      read.resize(std::max<std::size_t>(read.size(), id + 1));
      if (!read[id] || random_.one_in(8)) {
        output(pool_[i].value);
        mark(id, read);
      }
    }
    return builder_.finish();
  }

 private:
  using Step = std::optional<Item> (Generator::*)(const Item&);

  std::optional<Item> step(const Item& x) {
    using G = Generator;
    const Step chosen =
        x.value.rank() == 0 || random_.below(5) < 2
            ? random_.pick<Step>({&G::pointwise, &G::pointwise, &G::pointwise, &G::pointwise,
                                  &G::pointwise, &G::choose, &G::cast, &G::cast, &G::broadcast,
                                  &G::activate, &G::start_again})
            : random_.pick<Step>(
                  {&G::transpose, &G::transpose, &G::reshape, &G::reshape, &G::slice,    &G::slice,
                   &G::concat,    &G::concat,    &G::gather,  &G::reduce,  &G::reduce,   &G::reduce,
                   &G::normalise, &G::normalise, &G::matmul,  &G::layer,   &G::convolve, &G::attend,
                   &G::scan,      &G::scatter,   &G::slide,   &G::sort,    &G::suppress});
    return (this->*chosen)(x);
  }

  void mark(NodeId id, std::vector<bool>& read) const {
    if (!read[id]) {
      read[id] = true;
      for (const NodeId operand : builder_.node(id).operands) {
        mark(operand, read);
      }
    }
  }

  void output(Value value) { builder_.output(format("y{}", outputs_++), value); }

  Item tamed(const Item& item) const {
    if (!is_float(item.value.type()) || item.bound <= largest_tame) {
      return item;
    }
    const double scale = std::exp2(-std::ceil(std::log2(item.bound / 2)));
    return {item.value * scale, item.bound * scale, false};
  }

  DType random_type() {
    // Floats have most of the operations and schedules, so they get a second draw.
    const DType type = random_.pick(options_.types);
    return is_float(type) ? type : random_.pick(options_.types);
  }

  Item input(DType type, const Shape& shape) {
    return {builder_.input(format("x{}", inputs_++), type, shape)};
  }

  sym::Expr random_size() {
    return random_.one_in(3) ? random_.pick({1, 2, 3, 4, 7, 8, 12, 16, 33, 64, 100, 384})
                             : random_.pick(symbols_);
  }

  Item fresh_input() {
    Shape shape(random_.one_in(12) ? random_.between(5, max_rank)
                                   : random_.pick({1, 2, 2, 2, 3, 3, 4}));
    do {
      std::ranges::generate(shape, [&] {
        return shape.size() > 4 && !random_.one_in(4) ? random_.between(1, 3) : random_size();
      });
    } while (typical(sym::product(shape)) > typical_elements);
    return input(random_type(), shape);
  }

  /// Work that does not depend on what came before.
  std::optional<Item> start_again(const Item&) { return pointwise(fresh_input()); }

  /// The shape with some sizes 1, or 1 only in some calls, and perhaps without its first axes.
  Shape narrower(Shape shape) {
    for (sym::Expr& size : shape) {
      if (random_.one_in(4)) {
        size = 1;
      } else if (std::ranges::count(symbols_, size) != 0 && random_.one_in(8)) {
        size = sym::symbol(size.name() + std::string(twin_suffix));
      }
    }
    shape.erase(shape.begin(),
                shape.begin() + (random_.one_in(3) ? random_.below(shape.size() + 1) : 0));
    return shape;
  }

  Item constant(DType type, const Shape& shape) {
    const reference::Sizes sizes = *constant_sizes(shape);
    std::vector<double> values(reference::element_count(sizes));
    std::ranges::generate(values,
                          [&] { return random_.between(-8, 8) / (is_float(type) ? 4.0 : 1); });
    const std::string bytes = reference::Array::from_doubles(type, sizes, values).to_bytes();
    return {builder_.constant(type, shape, SharedBytes::own(bytes))};
  }

  /// A constant where the shape allows one.
  Value weights(DType type, const Shape& shape) {
    return (constant_count(shape).value_or(INT64_MAX) <= typical_elements ? constant(type, shape)
                                                                          : input(type, shape))
        .value;
  }

  /// One of those for which a simplifier has rules, or should have none.
  Item number(DType type) {
    const double value = options_.special_values && random_.one_in(4)
                             ? random_.pick({INFINITY, -INFINITY, NAN})
                             : random_.pick({0.0, -0.0, 1.0, 1.0, -1.0, 2.0, -2.0, 0.5, 3.0, 4.0});
    return {builder_.fill(Scalar::from_double(type, value)), 4};
  }

  /// A value of this type that broadcasts to the shape.
  Item partner(DType type, const Shape& shape) {
    const auto fits = [&](const Item& item) {
      const Shape& own = item.value.shape();
      return item.value.type() == type && own.size() <= shape.size() &&
             std::equal(own.rbegin(), own.rend(), shape.rbegin(),
                        [](const sym::Expr& a, const sym::Expr& b) { return a == b || a == 1; });
    };
    std::vector<Item> known;
    std::ranges::copy_if(pool_, std::back_inserter(known), fits);
    if (!known.empty() && random_.one_in(2)) {
      return random_.pick(known);
    }

    if (random_.one_in(6)) {
      return number(type);
    }
    if (!shape.empty() && random_.one_in(6)) {
      const Value counted = random_.one_in(3)
                                ? builder_.size(random_.pick(shape), i32)
                                : builder_.iota(i64, shape, random_.below(shape.size()));
      return {convert(remainder(counted, 3), type)};
    }
    const Shape own = narrower(shape);
    return random_.one_in(3) ? input(type, own) : Item{weights(type, own)};
  }

  std::optional<Item> pointwise(const Item& x) {
    ScalarOpInfo row{};
    do {
      row = scalar_ops[random_.below(static_cast<std::size_t>(ScalarOp::bitcast))];
    } while (row.rule >= TypeRule::comparison || !accepts(row.op, x.value.type()));
    if (is_float(x.value.type()) && random_.one_in(3)) {
      row = info(random_.pick({ScalarOp::add, ScalarOp::sub, ScalarOp::mul}));
    }

    const Item y = row.arity >= 2 ? partner(x.value.type(), x.value.shape()) : x;
    if (row.op == ScalarOp::fma) {
      return Item{apply(row.op, {x.value, y.value, x.value}), x.bound * (y.bound + 1), false};
    }
    if (is_float(x.value.type())) {
      return row.arity == 2 ? binary_float(row.op, x, y) : unary_float(row.op, x);
    }
    return Item{row.arity == 2 ? apply(row.op, {x.value, y.value}) : apply(row.op, {x.value})};
  }

  static std::optional<Item> unary_float(ScalarOp op, const Item& x) {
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

  static std::optional<Item> binary_float(ScalarOp op, const Item& x, const Item& y) {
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

  std::optional<Item> activate(const Item& x) {
    if (!is_float(x.value.type())) {
      return std::nullopt;
    }
    const auto function = random_.pick({relu, silu, gelu, gelu_tanh});
    return Item{function(x.value), x.bound, x.exact && function == relu};
  }

  /// A comparison, and as a rule a select on it.
  std::optional<Item> choose(const Item& x) {
    const Shape& shape = x.value.shape();
    const Item left = x.exact ? x : partner(random_type(), shape);
    const Item right = partner(left.value.type(), shape);
    if (!left.exact || !right.exact) {
      return std::nullopt;
    }

    const ScalarOp op =
        random_.pick({ScalarOp::equal, ScalarOp::not_equal, ScalarOp::less, ScalarOp::less_equal});
    const Value condition = apply(op, {left.value, right.value});
    if (random_.one_in(5)) {
      return Item{condition};
    }
    const Item y = partner(x.value.type(), shape);
    return Item{where(condition, x.value, y.value), std::max(x.bound, y.bound), x.exact && y.exact};
  }

  std::optional<Item> cast(const Item& x) {
    const DType type = random_type();
    if (!is_float(type)) {
      return x.exact ? std::optional(Item{builder_.cast(x.value, type)}) : std::nullopt;
    }
    if (is_integer(x.value.type())) {
      output(builder_.cast(x.value, type));
      return Item{builder_.cast(apply(ScalarOp::trunc_mod, {x.value, 5}), type), 4};
    }
    return Item{builder_.cast(x.value, type), std::max(x.bound, 1.0), x.exact};
  }

  static Item moved(const Item& x, Value value) { return {value, x.bound, x.exact}; }

  Value shuffled(Value x) {
    std::vector<int> permutation = axis_range(0, x.rank());
    for (int i = x.rank(); i > 1; --i) {
      std::swap(permutation[i - 1], permutation[random_.below(i)]);
    }
    return builder_.transpose(x, permutation);
  }

  std::optional<Item> transpose(const Item& x) { return moved(x, shuffled(x.value)); }

  /// Merges, splits or swaps sizes.
  std::optional<Item> reshape(const Item& x) {
    Shape shape = x.value.shape();
    const auto at = shape.begin() + random_.below(shape.size());
    const sym::Expr size = *at;  // NOLINT(performance-unnecessary-copy-initialization): erased
    if (at + 1 != shape.end() && random_.one_in(2)) {
      at[1] = at[1] * size;
      shape.erase(at);
    } else if (at + 1 != shape.end() && random_.one_in(3)) {
      std::swap(at[0], at[1]);
    } else if (shape.size() < max_rank) {
      const sym::Expr factor = size.kind() == sym::Kind::product ? size.operands()[0]
                               : size.divisor() % 4 == 0         ? 4
                               : size.divisor() % 3 == 0         ? 3
                                                                 : 1;
      *at = sym::exact_quotient(size, factor).value_or(size / factor);
      shape.insert(at + random_.below(2), factor);
    }
    return moved(x, builder_.reshape(x.value, shape));
  }

  std::optional<Item> slice(const Item& x) {
    const int axis = random_.below(x.value.rank());
    const sym::Expr half = x.value.size(axis) / 2;
    const std::int64_t step = random_.pick({1, 1, 1, 2, 3, -1, -2});
    const sym::Expr other = random_.pick(x.value.shape());
    const sym::Expr low = random_.pick<sym::Expr>({0, 0, 0, 1, 2, -3, half, other / 4});
    const sym::Expr high = random_.pick<sym::Expr>({INT64_MAX, INT64_MAX, -1, 5, half, other});
    const Value part = step > 0
                           ? graph::slice(x.value, axis, low, high, step)
                           : graph::slice(x.value, axis, high, low == 0 ? INT64_MIN : low, step);
    return typical(part.size(axis)) > 0 ? std::optional(moved(x, part)) : std::nullopt;
  }

  std::optional<Item> broadcast(const Item& x) {
    if (x.value.rank() == max_rank) {
      return std::nullopt;
    }
    const int axis = random_.below(x.value.rank() + 1);
    const Value expanded = expand_dims(x.value, {axis});
    Shape shape = expanded.shape();
    shape[axis] = random_.pick(pool_.front().value.shape());
    return moved(x, builder_.broadcast(expanded, shape));
  }

  std::optional<Item> concat(const Item& x) {
    const int axis = random_.below(x.value.rank());
    if (random_.one_in(3)) {
      const int before = random_.below(3);
      return Item{pad(x.value, axis, before, random_.below(4), 1), std::max(x.bound, 1.0), x.exact};
    }

    Item joined = x;
    std::vector<Value> parts = {x.value};
    for (int i = random_.between(1, 2); i > 0; --i) {
      Shape shape = x.value.shape();
      shape[axis] = random_.one_in(2) ? shape[axis] : random_size();
      const Item part =
          shape == x.value.shape() ? partner(x.value.type(), shape) : input(x.value.type(), shape);
      parts.insert(parts.begin() + random_.below(2), builder_.broadcast(part.value, shape));
      joined = {x.value, std::max(joined.bound, part.bound), joined.exact && part.exact};
    }
    return moved(joined, builder_.concat(parts, axis));
  }

  /// In [0, size): as a rule from an input, and otherwise computed from their own places.
  Value indices(const Shape& shape, const sym::Expr& size) {
    builder_.conditions().require({sym::less(0, size), "there is nothing to index"});
    const DType type = random_.pick({i32, i64, u32});

    // Even if it is not read, the input binds the sizes.
    Value numbers = input(type, shape).value;
    if (!shape.empty() && random_.one_in(4)) {
      numbers = builder_.iota(type, shape, random_.below(shape.size())) * 3 + 1;
    }
    return remainder(numbers, size);
  }

  std::optional<Item> gather(const Item& x) {
    const int axis = random_.below(x.value.rank());
    const bool elementwise = random_.one_in(2);
    Shape shape = x.value.shape();
    shape[axis] = random_size();
    if (!elementwise) {
      shape.resize(random_.below(x.value.rank() < 4 ? 3 : 2));
      std::ranges::generate(shape, [&] { return random_size(); });
    }

    const Value places = indices(shape, x.value.size(axis));
    return moved(x, elementwise ? builder_.gather_elements(x.value, places, axis)
                                : builder_.gather(x.value, places, axis));
  }

  std::vector<int> random_axes(Value x) {
    std::vector<int> axes = axis_range(0, x.rank());
    std::erase_if(axes, [&](int) { return !random_.one_in(2); });
    return axes.empty() || random_.one_in(3) ? std::vector{x.rank() - 1} : axes;
  }

  /// At least 1, so that it can divide.
  static sym::Expr count_of(Value x, const std::vector<int>& axes) {
    sym::Expr count = 1;
    for (const int axis : axes) {
      count = count * x.size(axis);
    }
    return sym::max(count, 1);
  }

  ScalarOp combination() {
    using enum ScalarOp;
    return random_.pick({add, add, max, min, mul});
  }

  /// Factors of which `count` have a product of at most exp(x's bound).
  static Value near_one(Value x, const sym::Expr& count) { return 1 + widen(x) / count; }

  std::optional<Item> reduce(const Item& x) {
    const std::vector<int> axes = random_axes(x.value);
    const bool keep = !random_.one_in(3);
    const ScalarOp op = combination();
    if (x.exact && random_.one_in(6)) {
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

    if (op == ScalarOp::add && random_.one_in(4)) {
      return Item{variance(x.value, axes, keep), 4 * x.bound * x.bound, false};
    }

    const Value result = graph::reduce(op, x.value, axes, keep);
    if (random_.one_in(2)) {
      output(result);
    }
    // The maximum of nothing is -inf.
    return op == ScalarOp::add
               ? Item{result / count, x.bound, false}
               : Item{clip(result, -largest_tame, largest_tame), largest_tame, x.exact};
  }

  std::optional<Item> scan(const Item& x) {
    const int axis = random_.below(x.value.rank());
    const ScalarOp op = combination();
    if (!accepts(op, x.value.type())) {
      return std::nullopt;
    }
    if (op == ScalarOp::mul && is_float(x.value.type())) {
      const Value factors = near_one(x.value, count_of(x.value, {axis}));
      return Item{builder_.scan(op, factors, axis), std::exp(x.bound), false};
    }
    const Value result = builder_.scan(op, x.value, axis);
    return op == ScalarOp::add && is_float(result.type())
               ? Item{result / count_of(result, {axis}), x.bound, false}
               : moved(x, result);
  }

  std::optional<Item> scatter(const Item& x) {
    const int axis = random_.below(x.value.rank());
    const sym::Expr& size = x.value.size(axis);
    const ScalarOp op = combination();
    if (random_.one_in(4)) {
      const Value backwards = size - 1 - builder_.iota(i64, x.value.shape(), axis);
      return moved(x, builder_.scatter(std::nullopt, x.value, backwards, x.value, axis));
    }
    if (!accepts(op, x.value.type())) {
      return std::nullopt;
    }

    Shape whole = x.value.shape();
    whole[axis] = random_.pick<sym::Expr>({size, size, 3, 100, random_.pick(x.value.shape())});
    Shape shape = random_.one_in(2) ? x.value.shape() : Shape(x.value.rank(), 1);
    shape[axis] = size;
    const Value places = indices(shape, whole[axis]);
    const Item data = partner(x.value.type(), whole);
    const sym::Expr count = count_of(x.value, {axis});
    const bool rounds = is_float(x.value.type()) && (op == ScalarOp::add || op == ScalarOp::mul);
    const Value updates =
        rounds && op == ScalarOp::mul ? convert(near_one(x.value, count), x.value.type()) : x.value;

    const Value result =
        builder_.scatter(op, builder_.broadcast(data.value, whole), places, updates, axis);
    return !rounds ? Item{result, std::max(x.bound, data.bound), x.exact && data.exact}
           : op == ScalarOp::add ? Item{result / count, x.bound + data.bound, false}
                                 : Item{result, std::exp(x.bound) * data.bound, false};
  }

  /// A reduction whose result feeds back into its operand.
  std::optional<Item> normalise(const Item& x) {
    const Value v = x.value;
    const std::vector<int> axes = random_axes(v);
    if (!is_float(v.type())) {
      return Item{apply(ScalarOp::bit_xor, {v, graph::reduce(ScalarOp::max, v, axes, true)})};
    }

    // A large epsilon keeps rows that are nearly constant from magnifying their rounding errors.
    constexpr double epsilon = 0.25;
    switch (random_.below(5)) {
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

  std::optional<Item> matmul(const Item& x) {
    if (x.value.type() == boolean) {
      return std::nullopt;
    }

    const sym::Expr& depth = x.value.size(-1);
    Shape shape = {random_size(), depth};
    if (x.value.rank() > 2 && random_.one_in(2)) {
      const Shape batch = narrower({x.value.shape().begin(), x.value.shape().end() - 2});
      shape.insert(shape.begin(), batch.begin(), batch.end());
    }

    const bool transposed = random_.one_in(2);
    if (!transposed) {
      std::swap(shape[shape.size() - 1], shape[shape.size() - 2]);
    }
    const auto multiply = [&] {
      const Value right = weights(x.value.type(), shape);
      return graph::matmul(x.value, transposed ? move_axis(right, -1, -2) : right);
    };
    // A sibling, as the keys are of the queries.
    if (random_.one_in(3)) {
      output(with_bias(multiply()));
    }
    return averaged(x, multiply(), depth);
  }

  /// A matmul with what an anchored group can take in: views, casts and scales of its operands, and
  /// an epilogue with several inputs and outputs.
  std::optional<Item> layer(const Item& x) {
    const DType type = x.value.type();
    if (!is_float(type) || x.value.rank() < 2) {
      return std::nullopt;
    }
    const sym::Expr& depth = x.value.size(-1);
    const sym::Expr width = random_size();

    Value left = x.value;
    if (x.value.rank() > 2 && random_.one_in(3)) {
      left = move_axis(left, 0, -2);
    }
    if (random_.one_in(2)) {
      left = left * weights(type, {depth}) * 0.5;
    }
    const DType stored = random_.one_in(3) ? random_.pick({f16, bf16, f32}) : type;
    Value right = weights(stored, {depth + 1, width});
    right = convert(builder_.slice(right, {{1, 0}, {1, 1}}, {depth, width}), type);

    Value sums = graph::matmul(left, right);
    sums = random_.one_in(2) ? with_bias(sums) : sums;
    const Item mean{sums / sym::max(depth, 1), 2 * x.bound + 2, false};
    if (random_.one_in(3)) {
      output(mean.value);
    }
    const Item residual = partner(type, mean.value.shape());
    return Item{apply(ScalarOp::tanh, {mean.value}) + residual.value, 1 + residual.bound, false};
  }

  /// With its channels last, or second as most models have them.
  std::optional<Item> convolve(const Item& x) {
    if (x.value.type() == boolean || x.value.rank() < 3 || x.value.rank() > 5) {
      return std::nullopt;
    }
    const bool turns = random_.one_in(2);
    const Value image = turns ? move_axis(x.value, 1, -1) : x.value;
    const sym::Expr& channels = image.size(-1);

    Convolution window;
    window.groups = channels.divisor() % 2 == 0 ? random_.between(1, 2) : 1;
    window.transposed = random_.one_in(4);
    const std::int64_t filters = random_.pick({1, 3, 8}) * window.groups;
    Shape kernel = {window.transposed ? channels : filters};
    Shape space;
    for (int axis = 1; axis + 1 < image.rank(); ++axis) {
      const std::int64_t stride = random_.pick({1, 1, 2});
      kernel.emplace_back(random_.between(1, 3));
      window.strides.push_back(stride);
      window.dilations.push_back(random_.pick({1, 1, 2}));
      window.before.emplace_back(random_.pick({0, 0, 1, 1, 2, -1}));
      space.push_back(window.transposed ? image.size(axis) * stride : image.size(axis) / stride);
    }
    kernel.push_back((window.transposed ? filters : channels) / window.groups);

    const Value result = builder_.convolution(image, weights(image.type(), kernel), window, space);
    const Item y = averaged(x, result, sym::product(kernel) / filters);
    return moved(y, turns ? move_axis(y.value, -1, 1) : y.value);
  }

  /// A pool or a depthwise convolution, with its channels last or as planes.
  std::optional<Item> slide(const Item& x) {
    const DType type = x.value.type();
    if (type == boolean || x.value.rank() < 2 || x.value.rank() > 4) {
      return std::nullopt;
    }
    const bool has_planes = x.value.rank() == 2 || random_.one_in(3);
    const Value image = has_planes ? expand_dims(x.value, {x.value.rank()}) : x.value;

    const bool is_weighted = random_.one_in(2);
    Window window{is_weighted || random_.one_in(2) ? ScalarOp::add : ScalarOp::max};
    window.transposed = random_.one_in(4);
    Shape space;
    for (int axis = 1; axis + 1 < image.rank(); ++axis) {
      const std::int64_t stride = random_.pick({1, 1, 2, 3});
      window.kernel.emplace_back(random_.pick({1, 2, 3, 3, 5}));
      window.strides.push_back(stride);
      window.dilations.push_back(random_.pick({1, 1, 2}));
      window.before.emplace_back(random_.pick({0, 0, 1, 1, 2, -1}));
      space.push_back(window.transposed ? image.size(axis) * stride : image.size(axis) / stride);
    }

    std::optional<Value> taps;
    if (is_weighted) {
      Shape shape = window.kernel;
      shape.insert(shape.begin(), has_planes ? image.size(0) : 1);
      shape.push_back(image.size(-1));
      taps = weights(type, shape);
    }
    const Value result = builder_.sliding_window(image, taps, window, space, type);
    if (window.combine == ScalarOp::add) {
      return averaged(x, result, sym::product(window.kernel));
    }
    // The maximum of padding alone is -inf.
    return is_float(type) ? Item{clip(result, -largest_tame, largest_tame), largest_tame, x.exact}
                          : Item{result};
  }

  /// All or the first few of the elements in order, and sometimes their positions too.
  std::optional<Item> sort(const Item& x) {
    const int axis = random_.below(x.value.rank());
    const Item keys = x.exact ? x : input(random_type(), x.value.shape());
    const sym::Expr& length = x.value.size(axis);
    const auto count = random_.pick<sym::Expr>({length, length / 2, sym::min(length, 3)});
    const Value places = builder_.sort(keys.value, {axis, random_.one_in(2)}, count);
    if (random_.one_in(3)) {
      output(places);
    }
    return moved(x, builder_.gather_elements(x.value, places, axis));
  }

  /// Elements along the last axis conflict with those that are equal to them, or greater.
  std::optional<Item> suppress(const Item& x) {
    const int rank = x.value.rank();
    const sym::Expr& length = x.value.size(-1);
    if (rank == max_rank || typical(sym::product(x.value.shape()) * length) > typical_elements) {
      return std::nullopt;
    }
    const Value keys = (x.exact ? x : input(random_type(), x.value.shape())).value;
    const ScalarOp op = random_.pick({ScalarOp::equal, ScalarOp::less});
    const Value earlier = expand_dims(keys, {rank});
    const Value conflicts = apply(op, {earlier, expand_dims(keys, {rank - 1})});
    const auto limit = random_.pick<sym::Expr>({length, length / 2, 3});
    return moved(x, where(builder_.suppress(conflicts, limit), x.value, 0));
  }

  /// Attention, with queries that come from x.
  std::optional<Item> attend(const Item& x) {
    const DType type = x.value.type();
    if (!is_float(type) || x.value.rank() < 2 || x.value.rank() > 4) {
      return std::nullopt;
    }
    const int head = random_.pick({8, 8, 24});
    const sym::Expr& depth = x.value.size(-1);
    const Value queries = graph::matmul(x.value, weights(type, {depth, head})) / sym::max(depth, 1);

    Shape shape = queries.shape();
    shape.end()[-2] = random_.one_in(2) ? shape.end()[-2] : random_size();
    const Value keys = input(type, shape).value;
    Value values = random_.one_in(3) ? keys : input(type, shape).value;
    Value scores = graph::matmul(queries, move_axis(keys, -1, -2)) * 0.125;

    // Two edges that docs/serving.md leaves open are kept away from: what -inf does to a NaN that
    // it is added to, and whether a hidden value is read.
    const Shape all = scores.shape();
    if (random_.one_in(3)) {
      const Value bias = partner(type, all).value;
      scores = scores + (options_.special_values ? apply(ScalarOp::max, {bias, -100}) : bias);
    }
    std::optional<Value> is_seen;
    if (random_.one_in(3)) {
      is_seen =
          apply(ScalarOp::less_equal, {builder_.iota(i64, all, -1), builder_.iota(i64, all, -2)});
    } else if (options_.special_values && random_.one_in(2)) {
      is_seen = partner(boolean, all).value;
    }
    if (is_seen) {
      scores = where(*is_seen, scores, -INFINITY);
      values =
          options_.special_values
              ? where(apply(ScalarOp::less, {apply(ScalarOp::abs, {values}), INFINITY}), values, 0)
              : values;
    }
    return Item{graph::matmul(softmax(scores, {scores.rank() - 1}), values), 2, false};
  }

  Value with_bias(Value x) { return x.rank() == 0 ? x : x + weights(x.type(), {x.size(-1)}); }

  /// Brings sums of `depth` products of x with weights back to the size of x.
  Item averaged(const Item& x, Value sums, const sym::Expr& depth) {
    if (random_.one_in(3)) {
      output(sums);
    }
    const bool is_real = is_float(sums.type());
    const Value mean = is_real ? sums / sym::max(depth, 1) : sums;
    return {random_.one_in(2) ? with_bias(mean) : mean, 2 * x.bound + 2, !is_real};
  }

  Random random_;
  const RandomOptions& options_;
  Builder builder_;
  Shape symbols_;
  std::vector<Item> pool_;
  int inputs_ = 0;
  int outputs_ = 0;
};

}  // namespace

Graph generate_graph(std::uint64_t seed, const RandomOptions& options) {
  return Generator(seed, options).run();
}

}  // namespace braze::support
