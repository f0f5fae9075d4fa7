// Resize and Upsample. Coordinates are fractions of integers, so they are exact on any axis.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "onnx/operators/interpolation.h"

namespace braze::onnx {
namespace {

struct Fraction {
  Expr numerator;
  Expr denominator;
};

/// The first convergent of its continued fraction that rounds to the same f32. A file can only
/// approximate a scale of 1/3, and the approximation would put the element 1 at 2.9999999.
Fraction simplest_fraction(double number) {
  constexpr double largest_term = INT32_MAX;
  if (!(std::abs(number) < largest_term)) {
    fail_argument("a scale or an end of its region is {}", number);
  }

  std::array<double, 2> before = {1, 0};
  std::array<double, 2> best = {std::floor(number), 1};
  for (double rest = number; static_cast<float>(best[0] / best[1]) != static_cast<float>(number);) {
    rest = 1 / (rest - std::floor(rest));
    const double term = std::floor(rest);
    const std::array next = {best[0] * term + before[0], best[1] * term + before[1]};
    if (next[1] > largest_term) {
      break;
    }
    before = std::exchange(best, next);
  }
  return {std::llround(best[0]), std::llround(best[1])};
}

/// In lowest terms where the sizes show them, since small constants make the cheapest divisions.
Fraction ratio_of(const Expr& to, const Expr& from) {
  if (to == 0 || from == 0) {
    return {1, 1};
  }
  if (const std::optional<Expr> factor = sym::exact_quotient(to, from)) {
    return {*factor, 1};
  }
  const std::int64_t common = std::gcd(to.divisor(), from.divisor());
  return {to / common, from / common};
}

/// How Resize changes one axis.
struct Stretch {
  int axis;
  Expr from;
  Expr to;
  Fraction scale;
  double crop_start = 0;
  double crop_end = 1;
};

Expr scaled_size(const Call& call, const Expr& size, double scale) {
  if (!(scale > 0) || !std::isfinite(scale)) {
    fail_argument("a scale is {}", scale);
  }
  // A scale such as 2 or 0.25 keeps the size symbolic. Others round in f32, as in onnxruntime.
  constexpr std::int64_t parts = 256;
  if (const double numerator = scale * parts; numerator == std::floor(numerator)) {
    return size * Scalar::from_double(i64, numerator).as_integer() / parts;
  }
  const float product = static_cast<float>(call.pin(size)) * static_cast<float>(scale);
  return Scalar::from_double(i64, product).as_integer();
}

void keep_aspect_ratio(const Call& call, std::vector<Stretch>& stretches) {
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch" || stretches.empty()) {
    return;
  }

  Fraction scale = stretches[0].scale;
  for (const Stretch& stretch : stretches) {
    const Expr excess =
        stretch.scale.numerator * scale.denominator - scale.numerator * stretch.scale.denominator;
    if (!call.decide(sym::less_equal(policy == "not_larger" ? -excess : excess, 0))) {
      scale = stretch.scale;
    }
  }
  for (Stretch& stretch : stretches) {
    stretch.scale = scale;
    stretch.to = (stretch.from * scale.numerator + scale.denominator / 2) / scale.denominator;
  }
}

/// Before opset 11, the scales come second, and coordinates are asymmetric.
bool is_old(const Call& call) {
  return call.version() < 11;
}

std::string_view coordinate_mode(const Call& call) {
  return is_old(call) ? "asymmetric"
                      : call.choice("coordinate_transformation_mode",
                                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                     "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                     "tf_crop_and_resize"});
}

std::vector<double> given_scales(const Call& call) {
  if (call.has("height_scale")) {
    return {1, 1, call.real("height_scale"), call.real("width_scale")};
  }
  return call.has("scales") ? call.reals("scales") : call.input_reals(is_old(call) ? 1 : 2);
}

std::vector<Stretch> stretches_of(const Call& call) {
  const Value x = call[0];
  const std::vector<int> axes =
      call.axes_from("axes", 4, x.rank()).value_or(axis_range(0, x.rank()));
  const Shape sizes = call.has_input(3) ? call.input_sizes(3) : Shape();
  const std::vector<double> scales = sizes.empty() ? given_scales(call) : std::vector<double>();
  const bool crops = coordinate_mode(call) == "tf_crop_and_resize";
  const std::vector<double> box = crops ? call.input_reals(1) : std::vector<double>();
  if (sizes.size() + scales.size() != axes.size() || (crops && box.size() != 2 * axes.size())) {
    fail_argument("its sizes, scales or region do not suit its {} axes", axes.size());
  }

  std::vector<Stretch> stretches;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Expr& from = x.size(axes[i]);
    const Expr to = sizes.empty() ? scaled_size(call, from, scales[i]) : sizes[i];
    stretches.push_back(
        {axes[i], from, to, sizes.empty() ? simplest_fraction(scales[i]) : ratio_of(to, from)});
    if (crops) {
      stretches.back().crop_start = box[i];
      stretches.back().crop_end = box[i + axes.size()];
    }
  }
  if (!sizes.empty()) {
    keep_aspect_ratio(call, stretches);
  }
  return stretches;
}

/// The result's element i lies at (slope * i + offset) / unit in the input.
struct Mapping {
  Expr slope;
  Expr offset;
  Expr unit;
};

Mapping crop_mapping(const Stretch& stretch) {
  // As fine as an f32 is near 1, and coarse enough to leave room for the sizes in 64 bits.
  constexpr std::int64_t most_parts = 1 << 24;
  const std::int64_t parts =
      std::min(std::lcm(simplest_fraction(stretch.crop_start).denominator.value(),
                        simplest_fraction(stretch.crop_end).denominator.value()),
               most_parts);
  const auto place = [&](double share) {
    return (stretch.from - 1) * std::llround(share * static_cast<double>(parts));
  };

  const Expr start = place(stretch.crop_start);
  const Expr end = place(stretch.crop_end);
  const Expr is_single = sym::equal(stretch.to, 1);
  return {end - start, sym::select(is_single, start + end, start * (stretch.to - 1)),
          sym::select(is_single, 2, stretch.to - 1) * parts};
}

Mapping mapping_of(const Call& call, const Stretch& stretch) {
  const auto& [p, q] = stretch.scale;
  const std::string_view mode = coordinate_mode(call);
  if (mode == "asymmetric") {
    return {q, 0, p};
  }
  if (mode == "align_corners") {
    return {stretch.from - 1, 0, sym::max(stretch.to - 1, 1)};
  }
  if (mode == "tf_crop_and_resize") {
    return crop_mapping(stretch);
  }

  Expr offset = q - p;
  if (mode == "half_pixel_symmetric") {
    offset = offset + stretch.from * p - stretch.to * q;
  } else if (mode == "pytorch_half_pixel") {
    offset = sym::select(sym::equal(stretch.to, 1), 0, offset);
  } else if (mode == "tf_half_pixel_for_nn") {
    offset = sym::select(sym::equal(p, q), 0, q);
  }
  return {q * 2, offset, p * 2};
}

/// What is added to a coordinate's numerator, so that rounding down gives the nearest element.
Expr nudge_of(const Call& call, const Stretch& stretch, const Expr& unit) {
  const std::string_view mode =
      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (is_old(call)) {
    // The specification is silent. onnxruntime rounds up where it shrinks, and otherwise down.
    return sym::select(sym::less(stretch.scale.numerator, stretch.scale.denominator), unit - 1, 0);
  }
  return mode == "ceil"    ? unit - 1
         : mode == "floor" ? 0
                           : (mode == "round_prefer_ceil" ? unit : unit - 1) / 2;
}

bool changes_nothing(const Call& call, const Stretch& stretch) {
  return stretch.crop_start == 0 && stretch.crop_end == 1 &&
         call.builder().conditions().proves(
             sym::both(sym::equal(stretch.from, stretch.to),
                       sym::equal(stretch.scale.numerator, stretch.scale.denominator)));
}

Value resize(const Call& call) {
  const std::string_view mode = call.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
  Value x = mode == "nearest" ? call[0] : as_interpolated(call[0]);
  std::optional<Value> outside;

  std::vector<int> axes;
  Shape sizes;
  Shape slopes;
  Shape offsets;
  Shape units;
  Shape widths;
  for (const Stretch& stretch : stretches_of(call)) {
    if (changes_nothing(call, stretch)) {
      continue;
    }

    const auto [slope, offset, unit] = mapping_of(call, stretch);
    axes.push_back(stretch.axis);
    sizes.push_back(stretch.to);
    slopes.push_back(slope);
    offsets.push_back(offset + (mode == "nearest" ? nudge_of(call, stretch, unit) : 0));
    units.push_back(unit);
    const auto& [p, q] = call.flag("antialias") ? stretch.scale : Fraction{1, 1};
    widths.insert(widths.end(), {sym::max(p, q), p});

    if (coordinate_mode(call) == "tf_crop_and_resize") {
      const Value numerators = positions(call.builder(), stretch.to) * slope + offset;
      const Value is_inside = is_within(numerators, (stretch.from - 1) * unit + 1);
      const Value off = along(!is_inside, stretch.axis, x.rank());
      outside = outside ? *outside | off : off;
    }
  }
  x = call_op("resize", {x, axes, sizes, slopes, offsets, units,
                         std::string(mode == "bilinear" ? "linear" : mode),
                         call.real("cubic_coeff_a", -0.75), call.flag("exclude_outside"), widths});

  const DType type = call[0].type();
  x = convert(is_float(x.type()) == is_float(type) ? x : apply(ScalarOp::round, {x}), type);
  const Scalar extrapolated = Scalar::from_double(type, call.real("extrapolation_value", 0));
  return outside ? where(*outside, extrapolated, x) : x;
}

}  // namespace

Operators resize_operators() {
  return {
      {"Resize", resize, {1, 2, 3}},
      {"Upsample", resize, {1}},
  };
}

}  // namespace braze::onnx
