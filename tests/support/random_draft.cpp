#include "support/random_draft.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/format.h"
#include "graph/ops/composites.h"
#include "graph/shape.h"
#include "support/random_generator.h"
#include "symbolic/tape.h"

namespace braze::support {

using namespace graph;

std::int64_t typical(const sym::Expr& size) {
  Sample sample;
  for (const sym::Expr& symbol : sym::symbols_of(size)) {
    sample[symbol] = typical_size;
  }
  return sym::evaluate(size, sample);
}

Draft::Draft(std::uint64_t seed, const RandomOptions& options) : random(seed), options(options) {
  symbols_ = {sym::symbol("a"), sym::symbol("b", {random.below(2), sym::no_upper_bound}),
              random.one_in(3) ? sym::symbol("c", {0, 4096}, 8) : sym::symbol("c")};
}

void Draft::output(Value value) {
  builder.output(format("y{}", outputs_++), value);
}

DType Draft::random_type() {
  // Floats have most of the operations and schedules, so they get a second draw.
  const DType type = random.pick(options.types);
  return is_float(type) ? type : random.pick(options.types);
}

Item Draft::input(DType type, const Shape& shape) {
  return {builder.input(format("x{}", inputs_++), type, shape)};
}

sym::Expr Draft::random_size() {
  return random.one_in(3) ? random.pick({1, 2, 3, 4, 7, 8, 12, 16, 33, 64, 100, 384})
                          : random.pick(symbols_);
}

Item Draft::fresh_input() {
  Shape shape(random.one_in(12) ? random.between(5, max_rank) : random.pick({1, 2, 2, 2, 3, 3, 4}));
  do {
    std::ranges::generate(shape, [&] {
      return shape.size() > 4 && !random.one_in(4) ? random.between(1, 3) : random_size();
    });
  } while (typical(sym::product(shape)) > typical_elements);
  return input(random_type(), shape);
}

Shape Draft::narrower(Shape shape) {
  for (sym::Expr& size : shape) {
    if (random.one_in(4)) {
      size = 1;
    } else if (std::ranges::count(symbols_, size) != 0 && random.one_in(8)) {
      size = sym::symbol(size.name() + std::string(twin_suffix));
    }
  }
  shape.erase(shape.begin(),
              shape.begin() + (random.one_in(3) ? random.below(shape.size() + 1) : 0));
  return shape;
}

Item Draft::constant(DType type, const Shape& shape) {
  const reference::Sizes sizes = *constant_sizes(shape);
  std::vector<double> values(reference::element_count(sizes));
  std::ranges::generate(values, [&] { return random.between(-8, 8) / (is_float(type) ? 4.0 : 1); });
  const std::string bytes = reference::Array::from_doubles(type, sizes, values).to_bytes();
  return {builder.constant(type, shape, SharedBytes::own(bytes))};
}

Value Draft::weights(DType type, const Shape& shape) {
  return (constant_count(shape).value_or(INT64_MAX) <= typical_elements ? constant(type, shape)
                                                                        : input(type, shape))
      .value;
}

Item Draft::number(DType type) {
  const double value = options.special_values && random.one_in(4)
                           ? random.pick({INFINITY, -INFINITY, NAN})
                           : random.pick({0.0, -0.0, 1.0, 1.0, -1.0, 2.0, -2.0, 0.5, 3.0, 4.0});
  return {builder.fill(Scalar::from_double(type, value)), 4};
}

Item Draft::partner(DType type, const Shape& shape) {
  const auto fits = [&](const Item& item) {
    const Shape& own = item.value.shape();
    return item.value.type() == type && own.size() <= shape.size() &&
           std::equal(own.rbegin(), own.rend(), shape.rbegin(),
                      [](const sym::Expr& a, const sym::Expr& b) { return a == b || a == 1; });
  };
  std::vector<Item> known;
  std::ranges::copy_if(pool, std::back_inserter(known), fits);
  if (!known.empty() && random.one_in(2)) {
    return random.pick(known);
  }

  if (random.one_in(6)) {
    return number(type);
  }
  if (!shape.empty() && random.one_in(6)) {
    const Value counted = random.one_in(3) ? builder.size(random.pick(shape), i32)
                                           : builder.iota(i64, shape, random.below(shape.size()));
    return {convert(remainder(counted, 3), type)};
  }
  const Shape own = narrower(shape);
  return random.one_in(3) ? input(type, own) : Item{weights(type, own)};
}

Value Draft::indices(const Shape& shape, const sym::Expr& size) {
  builder.conditions().require({sym::less(0, size), "there is nothing to index"});
  const DType type = random.pick({i32, i64, u32});

  // Even if it is not read, the input binds the sizes.
  Value numbers = input(type, shape).value;
  if (!shape.empty() && random.one_in(4)) {
    numbers = builder.iota(type, shape, random.below(shape.size())) * 3 + 1;
  }
  return remainder(numbers, size);
}

}  // namespace braze::support
