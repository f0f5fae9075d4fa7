#include "schedule/gemv/weights.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace braze::schedule {
namespace {

constexpr int word_bits = 32;
/// So many of a float's low bits count in steps of the least subnormal.
constexpr int linear_bits = 24;
/// The greatest power of two takes the least subnormal to one over this.
constexpr double code_unit = 1 << 22;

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

/// A code stays where it is in its word, which is faster than a shift and a conversion. Alone there
/// it is a subnormal float, and one FMA makes it (code - zero) / 2^22, exactly.
std::vector<Value> WeightRun::decoded(const Quantized& format) const {
  using enum ScalarOp;
  const auto word = [&](std::int64_t bits) {
    return builder_.literal(Scalar::from_integer(u32, bits));
  };
  const Value zero = zeros_.empty() ? number(1 << (format.bits - 1)) : widened(zeros_);
  const Value offset = builder_.apply(mul, {zero, number(-1 / code_unit)});

  std::vector<Value> weights;
  for (int lane = 0; lane < vectors_[0].type.lanes; ++lane) {
    const Value low = across(vectors_, lane);
    const Value high = builder_.apply(shift_right, {low, word(linear_bits)});
    for (int place = 0; place < word_bits; place += format.bits) {
      const int bit = place % linear_bits;
      const Value code = builder_.apply(
          bit_and, {place < linear_bits ? low : high, word(((1 << format.bits) - 1) << bit)});
      const double step = gemv_.has_subnormals ? std::numeric_limits<float>::denorm_min() : 1;
      weights.push_back(builder_.apply(
          fma, {gemv_.has_subnormals ? builder_.bitcast(code, f32) : builder_.cast(code, f32),
                number(1 / std::ldexp(step * code_unit, bit)), offset}));
    }
  }
  return weights;
}

Value WeightRun::number(double value) const {
  return builder_.literal(Scalar::from_double(f32, value));
}

void WeightRun::accumulate(std::span<const std::vector<Value>> rows, std::span<Value> sums) const {
  const std::optional<Quantized>& format = gemv_.contraction.b.quantized;
  const std::vector<Value> weights = format ? decoded(*format) : plain();
  // With the rows innermost, each weight's register is soon free again.
  std::vector<Value> totals =
      format ? std::vector(sums.size(), number(0)) : std::vector(sums.begin(), sums.end());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    for (std::size_t row = 0; row < rows.size(); ++row) {
      totals[row] = builder_.apply(ScalarOp::fma, {weights[i], rows[row][i], totals[row]});
    }
  }
  if (!format) {
    std::ranges::copy(totals, sums.begin());
    return;
  }

  const Value scale = builder_.apply(ScalarOp::mul, {widened(scales_), number(code_unit)});
  for (std::size_t row = 0; row < rows.size(); ++row) {
    sums[row] = builder_.apply(ScalarOp::fma, {totals[row], scale, sums[row]});
  }
}

}  // namespace braze::schedule
