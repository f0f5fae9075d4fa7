// Random numbers as a function of a seed and a counter, so that any thread can compute any of them.
// The generator is Steele, Lea and Flood's SplitMix64, with Stafford's mixer number 13.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "graph/ops/define.h"
#include "graph/shape.h"

namespace braze::graph {
namespace {

constexpr int word_bits = 64;

Scalar word(std::uint64_t value) {
  return Scalar::from_integer(u64, static_cast<std::int64_t>(value));
}

Value mix(Value x) {
  const auto spread = [](Value y, int bits) {
    return apply(ScalarOp::bit_xor, {y, apply(ScalarOp::shift_right, {y, bits})});
  };
  return spread(spread(spread(x, 30) * word(0xbf58476d1ce4e5b9), 27) * word(0x94d049bb133111eb),
                31);
}

Value random_bits(Value seed, Value counter) {
  if (!is_integer(seed.type()) || !is_integer(counter.type())) {
    fail_argument("random_bits: the seed and the counter are {} and {}, not integers", seed.type(),
                  counter.type());
  }
  // 2^64 over the golden ratio. Mixing the seed first sets the streams of close seeds far apart.
  const Scalar gamma = word(0x9e3779b97f4a7c15);
  return mix(mix(convert(seed, u64) + gamma) + convert(counter, u64) * gamma);
}

/// The bits of each element of the shape, whose counter is its position.
Value bits_for(Value seed, const Shape& shape) {
  Builder& builder = seed.builder();
  const Value positions = builder.reshape(builder.iota(i64, {sym::product(shape)}, 0), shape);
  return random_bits(builder.reshape(seed, {}), positions);
}

int significant_bits(DType type) {
  if (!is_half(type) && type != f32 && type != f64) {
    fail_argument("random numbers are f16, bf16, f32 or f64, not {}", type);
  }
  return type == f64 ? 53 : type == f32 ? 24 : type == f16 ? 11 : 8;
}

/// A multiple of 2^-digits in [0, 1), from the highest bits.
Value fraction(Value bits, int digits, DType type) {
  const Value high = apply(ScalarOp::shift_right, {bits, word_bits - digits});
  return convert(type == f64 ? high : convert(high, i32), type) * std::ldexp(1.0, -digits);
}

Value random_uniform(Value seed, const Shape& shape, DType type) {
  return convert(fraction(bits_for(seed, shape), significant_bits(type), compute_type(type)), type);
}

/// By Box and Muller's method.
Value random_normal(Value seed, const Shape& shape, DType type) {
  const int digits = std::max(significant_bits(type), significant_bits(f32));
  const DType wide = compute_type(type);
  const Value bits = bits_for(seed, shape);
  const Value others = wide == f64 ? mix(bits) : apply(ScalarOp::shift_left, {bits, word_bits / 2});

  const Value logarithm = apply(ScalarOp::log, {1 - fraction(bits, digits, wide)});
  const Value angle = fraction(others, digits, wide) * (2 * std::numbers::pi);
  return convert(apply(ScalarOp::sqrt, {logarithm * -2}) * apply(ScalarOp::cos, {angle}), type);
}

}  // namespace

Ops random_ops() {
  return {
      define("random_bits", {"seed", "counter"}, random_bits),
      define("random_normal", {"seed", "shape", {"dtype", f32}}, random_normal),
      define("random_uniform", {"seed", "shape", {"dtype", f32}}, random_uniform),
  };
}

}  // namespace braze::graph
