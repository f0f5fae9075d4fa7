// Random numbers. Each node gets a new seed whenever it runs.
#include <bit>

#include "onnx/operators/common.h"

namespace braze::onnx {
namespace {

Value new_seed(const Call& call) {
  return call.builder().new_seed(call.has("seed")
                                     ? std::optional(std::bit_cast<std::int64_t>(call.real("seed")))
                                     : std::nullopt);
}

DType result_type(const Call& call, DType otherwise) {
  return call.has("dtype") ? element_type(call.integer("dtype")) : otherwise;
}

Value normal(const Call& call, const Shape& shape, DType type) {
  const Value noise = call_op("random_normal", {new_seed(call), shape, compute_type(type)});
  return convert(noise * call.real("scale", 1) + call.real("mean", 0), type);
}

Value uniform(const Call& call, const Shape& shape, DType type) {
  const double low = call.real("low", 0);
  const Value share = widen(call_op("random_uniform", {new_seed(call), shape, type}));
  return convert(share * (call.real("high", 1) - low) + low, type);
}

using Distribution = Value (*)(const Call&, const Shape&, DType);

template <Distribution draw>
Value of_shape(const Call& call) {
  const Integers& sizes = call.integers("shape");
  return draw(call, {sizes.begin(), sizes.end()}, result_type(call, f32));
}

template <Distribution draw>
Value like_input(const Call& call) {
  return draw(call, call[0].shape(), result_type(call, call[0].type()));
}

Value bernoulli(const Call& call) {
  const Value chance = widen(call[0]);
  const Value share = call_op("random_uniform", {new_seed(call), chance.shape(), chance.type()});
  return convert(is_less(share, chance), result_type(call, call[0].type()));
}

/// A draw is the number of classes whose running total of weights it has reached.
Value multinomial(const Call& call) {
  const Value logits = widen(call.input(0, 2));
  call.require(sym::less(0, logits.size(1)), "the logits {} have no class", {logits.shape()});
  const Value weights = apply(ScalarOp::exp, {logits - reduce(ScalarOp::max, logits, {1}, true)});
  const Value totals = expand_dims(call.builder().scan(ScalarOp::add, weights, 1), {1});

  const Shape shape = {logits.size(0), call.count("sample_size", 1), 1};
  const Value draws = call_op("random_uniform", {new_seed(call), shape, logits.type()}) *
                      narrow(totals, 2, logits.size(1) - 1, 1);
  return sum(convert(is_at_most(totals, draws), result_type(call, i32)), {2}, false);
}

}  // namespace

Operators random_operators() {
  return {
      {"Bernoulli", bernoulli},
      {"Multinomial", multinomial},
      {"RandomNormal", of_shape<normal>},
      {"RandomNormalLike", like_input<normal>},
      {"RandomUniform", of_shape<uniform>},
      {"RandomUniformLike", like_input<uniform>},
  };
}

}  // namespace braze::onnx
