#include "codegen/llvm/math.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <iterator>
#include <limits>
#include <numbers>
#include <span>

namespace braze::codegen::llvm {
namespace {

// From scripts/fit_polynomials.py, which says what each stands for.
constexpr std::array expm1_terms = {0.49999997F, 0.16666546F, 0.041667435F, 0.008366277F,
                                    0.0013870727F};
constexpr std::array log1p_terms = {-0.4999999F,  0.33333945F, -0.25001773F, 0.19962235F,
                                    -0.16570395F, 0.149165F,   -0.14307174F, 0.08737681F};
constexpr std::array erf_terms = {0.12837921F,   0.63661623F,   0.10281739F,     -0.01933354F,
                                  0.0002270339F, 0.0012328627F, -0.00037303055F, 3.9433864e-05F};
constexpr std::array sin_terms = {-0.1666666F, 0.008333069F, -0.00019809778F, 2.606103e-06F};
constexpr std::array atan_terms = {-0.33333153F,  0.19993769F,  -0.14211024F, 0.10665893F,
                                   -0.075519934F, 0.043209426F, -0.01636652F, 0.0029203598F};

/// log2(m) = s P(s^2), where s = (m - 1) / (m + 1), and 2^x = P(x): enough of each Taylor series
/// for 2^-40, so that a power rounds to f32 as the exact one nearly always does.
constexpr auto log2_series = [] {
  std::array<double, 8> terms{};
  for (std::size_t k = 0; k < terms.size(); ++k) {
    terms[k] = 2 * std::numbers::log2e / static_cast<double>(2 * k + 1);
  }
  return terms;
}();
constexpr auto exp2_series = [] {
  std::array<double, 11> terms{1};
  for (std::size_t k = 1; k < terms.size(); ++k) {
    terms[k] = terms[k - 1] * std::numbers::ln2 / static_cast<double>(k);
  }
  return terms;
}();

constexpr double infinity = std::numeric_limits<double>::infinity();

/// ln(2) to so few bits that its product with an exponent is exact.
constexpr double short_ln2 = 0x1.63p-1;
/// Likewise, log10(2).
constexpr double short_log10_of_2 = 0x1.344p-2;
/// Pi to 29 bits, whose product with the half turns in a moderate angle is exact, and the rest.
constexpr double short_pi = 0x1.921fb54p1;
constexpr double rest_of_pi = 0x1.10b4611a62633p-29;
constexpr double moderate_angle = 0x1p24;
/// Adding this rounds an f32 to an integer, and leaves that integer in the low bits.
constexpr float rounder = 0x1.8p23F;
constexpr double wide_rounder = 0x1.8p52;

constexpr int avx512_lanes = 16;

constexpr int fraction_bits = 23;
constexpr int exponent_bias = 127;
constexpr int wide_fraction_bits = 52;
constexpr int wide_exponent_bias = 1023;

// Beyond these, the results in f32 no longer change.
constexpr double exp_overflows = 89;
constexpr double exp_underflows = -104;
constexpr double exp2_overflows = 128;
constexpr double exp2_underflows = -150;
constexpr double expm1_saturates = -18;
constexpr double tanh_saturates = 10;
constexpr double erf_saturates = 4;

/// With this between its entries, a table of two registers reaches to where erf is 1.
constexpr double erf_spacing = 0.125;

/// Below this, x^2 is lost beside x.
constexpr double negligible = 0x1p-25;

Operand polynomial(const Operand& x, const auto& terms) {
  Operand sum = constant_like(x, terms.back());
  for (std::size_t term = terms.size() - 1; term-- > 0;) {
    sum = multiply_add(sum, x, terms[term]);
  }
  return sum;
}

/// x + x^2 P(x), which keeps its accuracy near 0.
Operand near_identity(const Operand& x, std::span<const float> terms) {
  return multiply_add(x * x, polynomial(x, terms), x);
}

Operand with_sign_of(const Operand& size, const Operand& sign) {
  return size.builder->intrinsic("copysign", {size, sign});
}

/// For an i32 from -126 to 127.
Operand power_of_two(const Operand& exponent) {
  return reinterpret((exponent + exponent_bias) << fraction_bits, f32);
}

/// e^x = 2^exponent * (1 + excess)
struct Exponential {
  Operand exponent;
  Operand excess;
  /// The exponent as a float.
  Operand whole;
};

Exponential split_exponential(const Operand& x) {
  const Operand shifted = multiply_add(x, std::numbers::log2e, rounder);
  const Operand whole = shifted - rounder;

  const Operand rough = multiply_add(whole, -short_ln2, x);
  const Operand rest = multiply_add(whole, short_ln2 - std::numbers::ln2, rough);
  return {reinterpret(shifted, i32) - std::bit_cast<std::int32_t>(rounder),
          near_identity(rest, expm1_terms), whole};
}

Exponential split_power_of_two(const Operand& x) {
  const Operand shifted = x + rounder;
  const Operand whole = shifted - rounder;
  return {reinterpret(shifted, i32) - std::bit_cast<std::int32_t>(rounder),
          near_identity((x - whole) * std::numbers::ln2, expm1_terms), whole};
}

/// Applies a function of vectors that fill AVX-512's registers to operands of any lanes.
Operand in_whole_registers(const std::vector<Operand>& operands,
                           const std::function<Operand(const std::vector<Operand>&)>& function) {
  const int lanes = operands[0].type.lanes;
  const auto each = [&](const auto& change) {
    std::vector<Operand> changed;
    std::ranges::transform(operands, std::back_inserter(changed), change);
    return in_whole_registers(changed, function);
  };
  if (lanes == avx512_lanes) {
    return function(operands);
  }

  std::vector<int> order(std::max(lanes, avx512_lanes));
  for (int lane = 0; lane < std::ssize(order); ++lane) {
    order[lane] = lane % lanes;
  }
  if (lanes < avx512_lanes) {
    const auto repeated = [&](const Operand& x) {
      return lanes == 1 ? x.builder->splat(x, avx512_lanes) : permute(x, x, order);
    };
    return slice(each(repeated), 0, lanes);
  }
  const int half = lanes / 2;
  const Operand low = each([&](const Operand& x) { return slice(x, 0, half); });
  return permute(low, each([&](const Operand& x) { return slice(x, half, half); }), order);
}

/// The first operand times 2 to the second, which is a whole number in a float.
Operand scale_on_avx512(const std::vector<Operand>& operands) {
  const Operand& x = operands[0];
  // The last two operands ask for all lanes, and the current rounding.
  const char* function = "<16 x float> @llvm.x86.avx512.mask.scalef.ps.512";
  x.builder->declare(
      braze::format("declare {}(<16 x float>, <16 x float>, <16 x float>, i16, i32)", function));
  return x.builder->define(x.type, "call {}({}, {}, {}, i16 -1, i32 4)", function, x, operands[1],
                           x);
}

/// As many entries as two registers hold.
using Table = std::array<double, 2 * avx512_lanes>;

/// The entries that the low bits of the indices name.
Operand look_up_on_avx512(const Table& table, const Operand& indices) {
  Builder& builder = *indices.builder;
  const Type type{f32, avx512_lanes};
  const auto half = [&](std::size_t first) {
    return join(std::span(table).subspan(first, avx512_lanes), ", ", [&](double entry) {
      return to_string(builder.constant(Scalar::from_double(f32, entry)));
    });
  };

  const char* function = "<16 x float> @llvm.x86.avx512.vpermi2var.ps.512";
  builder.declare(braze::format("declare {}(<16 x float>, <16 x i32>, <16 x float>)", function));
  return builder.define(type, "call {0}({1} <{2}>, {3}, {1} <{4}>)", function, type_name(type),
                        half(0), indices, half(avx512_lanes));
}

/// The terms of erf's Taylor series about each multiple of `erf_spacing`. Six leave under half an
/// ulp.
std::array<Table, 6> erf_series() {
  std::array<Table, 6> terms{};
  terms[0].back() = 1;
  for (std::size_t i = 0; i + 1 < terms[0].size(); ++i) {
    const double x = erf_spacing * static_cast<double>(i);
    terms[0][i] = std::erf(x);
    terms[1][i] = 2 * std::numbers::inv_sqrtpi * std::exp(-x * x);
    // From erf'' = -2 x erf'.
    for (int n = 2; n < std::ssize(terms); ++n) {
      terms[n][i] =
          -2 * (x * (n - 1) * terms[n - 1][i] + (n - 2) * terms[n - 2][i]) / (n * (n - 1));
    }
  }
  return terms;
}

/// For one operand, which is not negative.
Operand erf_on_avx512(const std::vector<Operand>& operands) {
  const Operand x = at_most(operands[0], erf_spacing * (Table().size() - 1));
  const Operand shifted = x + rounder * erf_spacing;
  const Operand rest = x - (shifted - rounder * erf_spacing);
  const Operand nearest = reinterpret(shifted, i32);

  const auto terms = erf_series();
  Operand sum = look_up_on_avx512(terms.back(), nearest);
  for (std::size_t term = terms.size() - 1; term-- > 0;) {
    sum = multiply_add(sum, rest, look_up_on_avx512(terms[term], nearest));
  }
  return sum;
}

/// For |x| < 87. It loses the sign of a zero.
Operand moderate_expm1(const Operand& x) {
  const auto [exponent, excess, whole] = split_exponential(x);
  const Operand scale = power_of_two(exponent);
  return multiply_add(scale, excess, scale - 1);
}

/// The exponential of an x that `split` takes apart, with the limits beyond which the result no
/// longer changes.
Operand exponential(const Operand& x, Exponential (*split)(const Operand&), double underflows,
                    double overflows) {
  // Masked softmax asks for many of these zeros, and a product that underflows is slow.
  const Operand vanishes = x < underflows;
  const auto [exponent, excess, whole] = split(select(vanishes, 0, at_most(x, overflows)));

  if (x.builder->has("avx512f") && x.type.lanes >= avx512_lanes) {
    return select(vanishes, 0, in_whole_registers({excess + 1, whole}, scale_on_avx512));
  }

  // Two factors reach the subnormals and infinity, which one could not.
  const Operand half = exponent >> 1;
  const Operand scale = power_of_two(half);
  return select(vanishes, 0, multiply_add(scale, excess, scale) * power_of_two(exponent - half));
}

/// log(x) = octave * ln(2) + rest, where the octave is a whole number.
struct Logarithm {
  Operand octave;
  Operand rest;
};

/// For a positive normal x.
Logarithm split_normal_logarithm(const Operand& x) {
  constexpr auto root_half = std::bit_cast<std::int32_t>(std::numbers::sqrt2_v<float> / 2);

  // x = 2^octave * (1 + excess), with 1 + excess between the roots of 1/2 and 2.
  const Operand bits = reinterpret(x, i32);
  const Operand octave = (bits - root_half) >> fraction_bits;
  const Operand excess = reinterpret(bits - (octave << fraction_bits), f32) - 1;
  return {convert("sitofp", octave, f32), near_identity(excess, log1p_terms)};
}

/// For a positive finite x.
Logarithm split_logarithm(const Operand& x) {
  const Operand subnormal = x < std::numeric_limits<float>::min();
  const auto [octave, rest] =
      split_normal_logarithm(select(subnormal, x * (1 << fraction_bits), x));
  return {octave + select(subnormal, -fraction_bits, constant_like(x, 0)), rest};
}

/// `finite` where x is positive and finite, and elsewhere what log(x) is.
Operand with_log_edges(const Operand& x, const Operand& finite) {
  const Operand not_positive =
      select(equal(x, 0), -infinity, constant_like(x, std::numeric_limits<double>::quiet_NaN()));
  return select(x > 0, select(x < infinity, finite, x), not_positive);
}

/// x + x^3 P(x^2)
Operand odd_near_identity(const Operand& x, std::span<const float> terms) {
  const Operand square = x * x;
  return multiply_add(x * square, polynomial(square, terms), x);
}

/// sin(x + half_turns * pi), for a moderate x. Whole half turns are taken out in f64.
Operand shifted_sine(const Operand& x, double half_turns) {
  const Operand wide = convert("fpext", x, f64);
  const Operand shifted = multiply_add(wide, std::numbers::inv_pi, half_turns) + wide_rounder;
  const Operand taken = shifted - wide_rounder - half_turns;
  const Operand rest = multiply_add(taken, -rest_of_pi, multiply_add(taken, -short_pi, wide));

  const Operand sign = convert("trunc", reinterpret(shifted, i64), i32) << 31;
  const Operand sine =
      at_least(at_most(odd_near_identity(convert("fptrunc", rest, f32), sin_terms), 1), -1);
  return reinterpret(reinterpret(sine, i32) ^ sign, f32);
}

}  // namespace

Operand exp_f32(const Operand& x) {
  return exponential(x, split_exponential, exp_underflows, exp_overflows);
}

Operand exp2_f32(const Operand& x) {
  return exponential(x, split_power_of_two, exp2_underflows, exp2_overflows);
}

Operand expm1_f32(const Operand& x) {
  const auto [exponent, excess, whole] =
      split_exponential(at_least(at_most(x, exp_overflows), expm1_saturates));

  // Half the result is computed first, since 2^128 is no f32.
  const Operand scale = power_of_two(exponent - 1);
  return select(magnitude(x) < negligible, x, multiply_add(scale, excess, scale - 0.5) * 2);
}

Operand log_f32(const Operand& x) {
  const auto [octave, rest] = split_logarithm(x);
  return with_log_edges(x, multiply_add(octave, std::numbers::ln2, rest));
}

Operand log2_f32(const Operand& x) {
  const auto [octave, rest] = split_logarithm(x);
  return with_log_edges(x, multiply_add(rest, std::numbers::log2e, octave));
}

Operand log10_f32(const Operand& x) {
  constexpr double log10_of_2 = std::numbers::ln2 * std::numbers::log10e;
  const auto [octave, rest] = split_logarithm(x);
  const Operand small =
      multiply_add(rest, std::numbers::log10e, octave * (log10_of_2 - short_log10_of_2));
  return with_log_edges(x, multiply_add(octave, short_log10_of_2, small));
}

Operand log1p_f32(const Operand& x) {
  const Operand sum = x + 1;
  const Operand lost = x - (sum - 1);
  const auto [octave, rest] = split_normal_logarithm(sum);
  const Operand result = multiply_add(octave, std::numbers::ln2, rest + lost / sum);
  return select(magnitude(x) < negligible, x, with_log_edges(sum, result));
}

Operand tanh_f32(const Operand& x) {
  const Operand growth = moderate_expm1(at_most(magnitude(x), tanh_saturates) * 2);
  return with_sign_of(growth / (growth + 2), x);
}

Operand erf_f32(const Operand& x) {
  if (x.builder->has("avx512f")) {
    return with_sign_of(in_whole_registers({magnitude(x)}, erf_on_avx512), x);
  }
  const Operand size = at_most(magnitude(x), erf_saturates);
  return with_sign_of(moderate_expm1(-multiply_add(size, polynomial(size, erf_terms), size)), x);
}

Operand atan2_f32(const Operand& y, const Operand& x) {
  const Operand is_steep = magnitude(y) > magnitude(x);
  const Operand less = select(is_steep, magnitude(x), magnitude(y));
  const Operand more = select(is_steep, magnitude(y), magnitude(x));
  // Two zeros have the slope 0, and two infinities 1.
  const Operand slope = select(equal(less, more), select(more > 0, 1, less), less / more);

  Operand angle = odd_near_identity(slope, atan_terms);
  angle = select(is_steep, -angle + std::numbers::pi / 2, angle);
  return with_sign_of(select(reinterpret(x, i32) < 0, -angle + std::numbers::pi, angle), y);
}

UsualValue sin_f32(const Operand& x) {
  return {select(magnitude(x) < negligible, x, shifted_sine(x, 0)), magnitude(x) < moderate_angle};
}

UsualValue cos_f32(const Operand& x) {
  return {select(magnitude(x) < negligible, 1, shifted_sine(x, 0.5)),
          magnitude(x) < moderate_angle};
}

UsualValue pow_f32(const Operand& base, const Operand& exponent) {
  const auto widened = [](const Operand& x) { return convert("fpext", x, f64); };
  constexpr auto root_half = std::bit_cast<std::int32_t>(std::numbers::sqrt2_v<float> / 2);
  const Operand bits = reinterpret(base, i32);
  const Operand octave = (bits - root_half) >> fraction_bits;
  const Operand near_one = widened(reinterpret(bits - (octave << fraction_bits), f32));
  const Operand ratio = (near_one - 1) / (near_one + 1);
  const Operand logarithm =
      multiply_add(ratio, polynomial(ratio * ratio, log2_series), convert("sitofp", octave, f64));

  const Operand goal =
      at_least(at_most(logarithm * widened(exponent), exp2_overflows + 1), exp2_underflows - 1);
  const Operand shifted = goal + wide_rounder;
  const Operand scale =
      reinterpret((reinterpret(shifted, i64) + wide_exponent_bias) << wide_fraction_bits, f64);
  const Operand power = polynomial(goal - (shifted - wide_rounder), exp2_series) * scale;

  const Operand vanishes = equal(bits, 0) & (exponent > 0);
  return {select(vanishes, 0, convert("fptrunc", power, f32)),
          vanishes | ((base >= std::numeric_limits<float>::min()) & (base < infinity) &
                      (magnitude(exponent) < infinity))};
}

}  // namespace braze::codegen::llvm
