// The fast Fourier transform, as Stockham's stages. Each is a small matmul and a pointwise kernel,
// and so runs near a device's peak with no kernel of its own.
//
// Signals are held as [parts, length, batch]: the real parts, and then any imaginary ones.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <span>

#include "base/error.h"
#include "graph/ops/define.h"
#include "graph/shape.h"
#include "symbolic/real.h"

namespace braze::graph {
namespace {

using sym::Expr;

/// A stage of this radix does about as much arithmetic as a device can in the time of its passes
/// over memory.
constexpr std::int64_t usual_radix = 32;
/// Up to here, a stage for a prime costs less than Bluestein's three transforms.
constexpr std::int64_t largest_radix = 256;
/// The stages of a length that comes with the call.
constexpr int bluestein_stages = 3;
/// The most roots of unity that become a constant.
constexpr std::int64_t most_tabulated = 1 << 20;

/// Each is [1, ...].
Value real_part(Value x) {
  return narrow(x, 0, 0, 1);
}

Value imaginary_part(Value x) {
  return narrow(x, 0, 1, 1);
}

/// `b` is complex.
Value multiply(Value a, Value b) {
  if (a.size(0) == 1) {
    return a * b;
  }
  const Value times_i = b.builder().concat({-imaginary_part(b), real_part(b)}, 0);
  return real_part(a) * b + imaginary_part(a) * times_i;
}

class Transform {
 public:
  Transform(Builder& builder, DType type, int sign) : builder_(builder), type_(type), sign_(sign) {}

  Value operator()(Value x) const {
    const std::optional<std::int64_t> length = x.size(1).constant();
    const Shape radices = length ? radices_of(*length) : Shape();
    return radices.empty() ? bluestein(x) : stages(x, radices);
  }

 private:
  /// As equal as they can be. None if the length has a large prime factor.
  static Shape radices_of(std::int64_t length) {
    Shape radices;
    while (length > 2 * usual_radix) {
      const auto size = static_cast<double>(length);
      const double ideal = std::pow(size, 1 / std::ceil(std::log2(size) / std::log2(usual_radix)));
      const auto distance = [&](std::int64_t radix) {
        return std::abs(std::log(static_cast<double>(radix) / ideal));
      };
      std::int64_t best = 0;
      for (std::int64_t radix = 2; radix <= largest_radix; ++radix) {
        best =
            length % radix == 0 && (best == 0 || distance(radix) < distance(best)) ? radix : best;
      }
      if (best == 0) {
        return {};
      }
      radices.emplace_back(best);
      length /= best;
    }
    if (length != 1 || radices.empty()) {
      radices.emplace_back(length);
    }
    return radices;
  }

  /// The root of unity of that order, to each of these powers: [2, ...].
  Value roots(Value powers, const Expr& order) const {
    // An angle within half a turn of 0 loses the least in rounding.
    const Value centred = remainder(powers + order / 2, order) - order / 2;
    const Value angles = convert(centred, type_) / order * (2 * std::numbers::pi * sign_);
    return call_op("stack",
                   {std::vector{apply(ScalarOp::cos, {angles}), apply(ScalarOp::sin, {angles})}});
  }

  /// To the product of the row and the column: [2, rows, columns].
  Value roots(const Expr& rows, const Expr& columns, const Expr& order) const {
    const std::optional<std::int64_t> count = constant_count({rows, columns});
    if (!count || *count > most_tabulated || !order.constant()) {
      return roots(builder_.iota(i64, {rows, 1}, 0) * builder_.iota(i64, {columns}, 0), order);
    }

    const std::size_t size = size_of(type_);
    std::string bytes(2 * *count * size, 0);
    for (std::int64_t i = 0; i < *count; ++i) {
      // Whole quarter turns are taken out, so that their roots are exact.
      const std::int64_t quarters = i / columns.value() * (i % columns.value()) % order.value() * 4;
      const double angle = std::numbers::pi / 2 * static_cast<double>(quarters % order.value()) /
                           static_cast<double>(order.value());
      const std::array cosines = {std::cos(angle), -std::sin(angle), -std::cos(angle),
                                  std::sin(angle)};
      const std::int64_t quarter = quarters / order.value();
      Scalar::from_double(type_, cosines[quarter]).store(&bytes[i * size]);
      Scalar::from_double(type_, sign_ * cosines[(quarter + 3) % 4])
          .store(&bytes[(*count + i) * size]);
    }
    return builder_.constant(type_, {2, rows, columns}, SharedBytes::own(std::move(bytes)));
  }

  /// The transform of that length, as a real matrix: [2 * length, parts * length].
  Value matrix(const Expr& length, const Expr& parts) const {
    Value entries = roots(length, length, length);
    if (parts != 1) {
      const Value times_i = builder_.concat({-imaginary_part(entries), real_part(entries)}, 0);
      entries = builder_.concat({entries, times_i}, 2);
    }
    return builder_.reshape(entries, {2 * length, parts * length});
  }

  /// A stage transforms the elements that are `rest` apart. Each of its frequencies then joins the
  /// batch, which leaves the results in their natural order.
  Value stages(Value x, std::span<const Expr> radices) const {
    const Expr& radix = radices[0];
    const Expr parts = x.size(0);
    const Expr rest = sym::product(radices.subspan(1));
    const Expr batch = x.size(2);
    const Shape result = {2, radix * rest, batch};

    x = builder_.matmul(matrix(radix, parts), builder_.reshape(x, {parts * radix, rest * batch}));
    if (radices.size() > 1) {
      const Value twiddles = expand_dims(roots(radix, rest, radix * rest), {3});
      x = multiply(builder_.reshape(x, {2, radix, rest, batch}), twiddles);
      x = builder_.reshape(builder_.transpose(x, {0, 2, 1, 3}), {2, rest, radix * batch});
      x = stages(x, radices.subspan(1));
    }
    return builder_.reshape(x, result);
  }

  /// Since jk = (j² + k² - (k - j)²) / 2, the transform is a convolution with a chirp. That may be
  /// done by transforms of any length that is at least twice its own.
  Value bluestein(Value x) const {
    const Expr& length = x.size(1);
    const Expr root = *sym::on_reals(ScalarOp::pow,
                                     {sym::to_real(2 * length), sym::real(1.0 / bluestein_stages)});
    const Shape radices(bluestein_stages,
                        max(sym::to_integer(*sym::on_reals(ScalarOp::ceil, {root})), 1));
    const Expr padded = sym::product(radices);

    const Transform inverse(builder_, type_, -sign_);
    const Value index = builder_.iota(i64, {length, 1}, 0);
    const Value chirp = roots(index * index, 2 * length);
    const Value lag = builder_.iota(i64, {padded, 1}, 0);
    const Value distance = minimum(lag, padded - lag);
    const Value filter = inverse.roots(distance * distance, 2 * length);

    const Value signal =
        builder_.reshape(pad(multiply(x, chirp), 1, 0, padded - length, 0), {2, padded, x.size(2)});
    const Value spectrum = multiply(stages(signal, radices), stages(filter, radices) / padded);
    return multiply(narrow(inverse.stages(spectrum, radices), 1, 0, length), chirp);
  }

  Builder& builder_;
  DType type_;
  /// Of the exponent.
  int sign_;
};

/// x is [..., length, 2], or [..., length, 1] if it is real.
Value fft(Value x, bool inverse) {
  if (x.rank() < 2 || (x.size(-1) != 1 && x.size(-1) != 2)) {
    fail_argument("the signal {} is neither real nor complex", shape_text(x.shape()));
  }
  Builder& builder = x.builder();
  const Expr length = x.size(-2);
  const Expr batch = sym::product(std::span(x.shape()).first(x.rank() - 2));
  Shape shape = x.shape();
  shape.back() = 2;

  x = builder.transpose(builder.reshape(x, {batch, length, x.size(-1)}), {2, 1, 0});
  x = Transform(builder, x.type(), inverse ? 1 : -1)(x);
  return builder.reshape(builder.transpose(inverse ? x / length : x, {2, 1, 0}), shape);
}

}  // namespace

Ops fourier_ops() {
  return {on_floats(define("fft", {"x", {"inverse", false}}, fft))};
}

}  // namespace braze::graph
