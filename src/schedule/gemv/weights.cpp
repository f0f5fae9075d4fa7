#include "schedule/gemv/weights.h"

#include <cmath>

namespace braze::schedule {
namespace {

constexpr int word_bits = 32;
constexpr int mantissa_bits = 23;
constexpr int exponent_bias = 127;

}  // namespace

WeightRun::WeightRun(KernelBuilder& builder, const Gemv& gemv, const Expr& column, int columns,
                     const Expr& run)
    : builder_(builder), gemv_(gemv) {
  const Contraction& contraction = gemv.contraction;
  const auto is_inside = [&](const Expr& at) {
    return both(less(run, gemv.runs()), less(at, contraction.n));
  };
  if (!contraction.b.runs_along_k) {
    vectors_ = {
        builder.load({gemv.weights, run * contraction.n + column, is_inside(column)}, columns)};
    return;
  }

  const std::optional<Quantized>& format = contraction.b.quantized;
  const int lanes = format ? gemv.run() * format->bits / word_bits : gemv.run();
  for (int i = 0; i < columns; ++i) {
    const Expr at = column + i;
    vectors_.push_back(
        builder.load({gemv.weights, (at * gemv.runs() + run) * lanes, is_inside(at)}, lanes));
    if (format) {
      const Expr block = at * format->blocks + run * gemv.run() / format->block;
      scales_.push_back(builder.load({format->scales, block, is_inside(at)}));
      if (format->zeros) {
        zeros_.push_back(builder.load({*format->zeros, block, is_inside(at)}));
      }
    }
  }
}

Value WeightRun::across(std::span<const Value> vectors, int lane) const {
  std::vector<Value> lanes;
  for (const Value& vector : vectors) {
    lanes.push_back(builder_.lane(vector, lane));
  }
  return builder_.pack(std::move(lanes));
}

Value WeightRun::widened(std::span<const Value> scalars) const {
  std::vector<Value> lanes;
  for (const Value& scalar : scalars) {
    lanes.push_back(builder_.cast(scalar, f32));
  }
  return builder_.pack(std::move(lanes));
}

std::vector<Value> WeightRun::plain() const {
  std::vector<Value> wide = vectors_;
  for (Value& vector : wide) {
    vector = builder_.cast(vector, f32);
  }
  if (!gemv_.contraction.b.runs_along_k) {
    return wide;
  }

  std::vector<Value> weights;
  weights.reserve(gemv_.run());
  for (int lane = 0; lane < gemv_.run(); ++lane) {
    weights.push_back(across(wide, lane));
  }
  return weights;
}

/// A code stays where it is in its word, and gets the exponent at which its lowest bit is worth 1.
/// That makes the float 2^e + code, exactly, and faster than a shift and a conversion would.
std::vector<Value> WeightRun::decoded(const Quantized& format) const {
  using enum ScalarOp;
  const auto word = [&](std::int64_t bits) {
    return builder_.literal(Scalar::from_integer(u32, bits));
  };
  const auto number = [&](double x) { return builder_.literal(Scalar::from_double(f32, x)); };
  const Value zero = zeros_.empty() ? number(1 << (format.bits - 1)) : widened(zeros_);
  const bool is_whole = zeros_.empty() || is_integer(zeros_[0].type.element);

  std::vector<Value> weights;
  for (int lane = 0; lane < vectors_[0].type.lanes; ++lane) {
    const Value low = across(vectors_, lane);
    for (const Value half : {low, builder_.apply(shift_right, {low, word(word_bits / 2)})}) {
      for (int bit = 0; bit < word_bits / 2; bit += format.bits) {
        const int exponent = mantissa_bits - bit;
        const Value code = builder_.apply(bit_and, {half, word(((1 << format.bits) - 1) << bit)});
        const Value raised = builder_.bitcast(
            builder_.apply(bit_or, {code, word((exponent_bias + exponent) << mantissa_bits)}), f32);
        const Value power = number(std::ldexp(1, exponent));
        weights.push_back(is_whole
                              ? builder_.apply(sub, {raised, builder_.apply(add, {power, zero})})
                              : builder_.apply(sub, {builder_.apply(sub, {raised, power}), zero}));
      }
    }
  }
  return weights;
}

void WeightRun::accumulate(std::span<const std::vector<Value>> rows, std::span<Value> sums) const {
  const std::optional<Quantized>& format = gemv_.contraction.b.quantized;
  const std::vector<Value> weights = format ? decoded(*format) : plain();
  const auto add_products = [&](Value sum, const std::vector<Value>& row) {
    for (std::size_t i = 0; i < weights.size(); ++i) {
      sum = builder_.apply(ScalarOp::fma, {weights[i], row[i], sum});
    }
    return sum;
  };

  for (std::size_t row = 0; row < rows.size(); ++row) {
    if (format) {
      const Value unscaled =
          add_products(builder_.literal(Scalar::from_integer(f32, 0)), rows[row]);
      sums[row] = builder_.apply(ScalarOp::fma, {unscaled, widened(scales_), sums[row]});
    } else {
      sums[row] = add_products(sums[row], rows[row]);
    }
  }
}

}  // namespace braze::schedule
