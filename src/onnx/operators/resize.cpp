// Resize and Upsample. Coordinates are fractions of integers, so they are exact on any axis.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/operators/interpolation.h"
#include "symbolic/real.h"

namespace braze::onnx {
namespace {

struct Fraction {
  Expr numerator;
  Expr denominator;
};

/// A file can only approximate a scale of 1/3, and the approximation would put the element 1 at
/// 2.9999999.
Fraction simplest_fraction(const Expr& real) {
  return {sym::numerator(real), sym::denominator(real)};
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

Stretch scaled(const Call& call, int axis, Expr scale) {
  const Expr& from = call[0].size(axis);
  const auto holds = [](ScalarOp op, const Expr& a, const Expr& b) {
    return equal(*sym::on_reals(op, {a, b}), 1);
  };
  // The batch and the channels keep their sizes in nearly every model, and are then left alone.
  if (axis < std::min(2, call[0].rank() - 1) &&
      call.decide(holds(ScalarOp::equal, scale, sym::real(1)))) {
    scale = sym::real(1);
  }
  const Fraction fraction = simplest_fraction(scale);
  call.require(both(holds(ScalarOp::less, sym::real(0), scale), less(0, fraction.denominator)),
               "a scale is not a positive number below 2^31");

  // A scale such as 2 or 0.25 gives a size that can be reasoned about. Others round in f32, as in
  // onnxruntime.
  constexpr std::int64_t parts = 256;
  const std::optional<double> known = sym::real_value(scale);
  if (known && *known * parts == std::floor(*known * parts)) {
    return {axis, from, from * std::llround(*known * parts) / parts, fraction};
  }
  const Expr product =
      *sym::on_reals(ScalarOp::mul, {sym::round_to_f32(sym::to_real(from)), scale});
  return {axis, from, sym::max(sym::to_integer(sym::round_to_f32(product)), 0), fraction};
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

/// As reals.
std::vector<Expr> given_scales(const Call& call) {
  if (!call.has("height_scale") && !call.has("scales")) {
    return call.symbolic_reals(is_old(call) ? 1 : 2);
  }
  std::vector<Expr> scales;
  for (const double scale : call.has("scales") ? call.reals("scales")
                                               : std::vector{1.0, 1.0, call.real("height_scale"),
                                                             call.real("width_scale")}) {
    scales.push_back(sym::real(scale));
  }
  return scales;
}

std::vector<Stretch> stretches_of(const Call& call) {
  const Value x = call[0];
  const std::vector<int> axes =
      call.axes_from("axes", 4, x.rank()).value_or(axis_range(0, x.rank()));
  const Shape sizes = call.has_input(3) ? call.input_sizes(3) : Shape();
  const std::vector<Expr> scales = sizes.empty() ? given_scales(call) : std::vector<Expr>();
  const bool crops = coordinate_mode(call) == "tf_crop_and_resize";
  const std::vector<double> box = crops ? call.input_reals(1) : std::vector<double>();
  if (sizes.size() + scales.size() != axes.size() || (crops && box.size() != 2 * axes.size())) {
    fail_argument("its sizes, scales or region do not suit its {} axes", axes.size());
  }

  std::vector<Stretch> stretches;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Expr& from = x.size(axes[i]);
    stretches.push_back(sizes.empty() ? scaled(call, axes[i], scales[i])
                                      : Stretch{axes[i], from, sizes[i], ratio_of(sizes[i], from)});
    if (crops) {
      if (!(std::abs(box[i]) + std::abs(box[i + axes.size()]) < INT32_MAX)) {
        fail_argument("the ends of its region are {} and {}", box[i], box[i + axes.size()]);
      }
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
      std::min(std::lcm(sym::denominator(sym::real(stretch.crop_start)).value(),
                        sym::denominator(sym::real(stretch.crop_end)).value()),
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
    // Under this guard, the indices need no check.
    if (!call.builder().conditions().is_late(stretch.from)) {
      call.decide(sym::less(0, stretch.from));
    }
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
