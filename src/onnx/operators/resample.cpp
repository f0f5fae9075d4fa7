// Operators that read between the elements of a tensor.

#include <algorithm>
#include <cmath>

#include "onnx/operators/window.h"

namespace braze::onnx {
namespace {

Value floor(Value x) {
  return apply(ScalarOp::floor, {x});
}

Value as_real(Value x) {
  return is_float(x.type()) ? widen(x) : convert(x, f32);
}

Value from_real(Value x, DType type) {
  return convert(is_float(type) ? x : apply(ScalarOp::round, {x}), type);
}

/// The elements round some coordinates, along a new last axis.
struct Neighbours {
  Value indices;
  Value weights;
};

/// `cubic` is the coefficient of Keys' kernel; without it the kernel is linear. A `scale` below 1
/// widens it, to filter out what a smaller result cannot show.
Neighbours neighbours(Value coordinates, std::optional<double> cubic, double scale = 1) {
  const Expr radius = Scalar::from_double(i64, std::ceil((cubic ? 2 : 1) / scale)).as_integer();
  const Value centre = with_trailing(coordinates, 1);
  const Value steps = coordinates.builder().iota(centre.type(), {radius * 2}, 0) - (radius - 1);
  const Value d = apply(ScalarOp::abs, {steps - (centre - floor(centre))}) * scale;
  const Value indices = convert(floor(centre) + steps, i64);
  if (!cubic) {
    return {indices, relu(1 - d)};
  }

  const double a = *cubic;
  const Value inner = ((a + 2) * d - (a + 3)) * d * d + 1;
  const Value outer = (((d - 5) * d + 8) * d - 4) * a;
  return {indices, where(is_at_most(d, 1), inner, where(is_less(d, 2), outer, 0))};
}

/// How Resize changes one axis.
struct Stretch {
  int axis;
  Expr from;
  Expr to;
  /// If it is not exactly to / from.
  std::optional<double> scale = {};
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

  const auto number = [&](const Expr& size) { return static_cast<double>(call.pin(size)); };
  std::vector<double> scales;
  for (const Stretch& stretch : stretches) {
    scales.push_back(number(stretch.to) / number(stretch.from));
  }
  const double scale = policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
  for (Stretch& stretch : stretches) {
    stretch.scale = scale;
    stretch.to = Scalar::from_double(i64, std::round(scale * number(stretch.from))).as_integer();
  }
}

/// Before opset 11, the scales come second, and coordinates are asymmetric and round down.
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

std::vector<Stretch> stretches_of(const Call& call) {
  const Value x = call[0];
  const std::vector<int> axes =
      call.axes_from("axes", 4, x.rank()).value_or(axis_range(0, x.rank()));
  const Shape sizes = call.has_input(3) ? call.input_sizes(3) : Shape();
  std::vector<double> scales = call.reals("scales");
  if (sizes.empty() && scales.empty()) {
    scales = call.input_reals(is_old(call) ? 1 : 2);
  }
  const bool crops = coordinate_mode(call) == "tf_crop_and_resize";
  const std::vector<double> box = crops ? call.input_reals(1) : std::vector<double>();
  if (sizes.size() + scales.size() != axes.size() || (!sizes.empty() && !scales.empty()) ||
      (crops && box.size() != 2 * axes.size())) {
    fail_argument("its sizes, scales or region do not suit its {} axes", axes.size());
  }

  std::vector<Stretch> stretches;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Expr& from = x.size(axes[i]);
    stretches.push_back(sizes.empty()
                            ? Stretch{axes[i], from, scaled_size(call, from, scales[i]), scales[i]}
                            : Stretch{axes[i], from, sizes[i]});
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

/// Where in the input each element of the result lies.
Value source_coordinates(const Call& call, const Stretch& stretch, DType type) {
  const Value index = call.builder().iota(type, {stretch.to}, 0);
  const Value from = call.builder().size(stretch.from, type);
  const Value to = call.builder().size(stretch.to, type);
  const auto unscaled = [&](Value x) { return stretch.scale ? x / *stretch.scale : x * from / to; };

  const std::string_view mode = coordinate_mode(call);
  if (mode == "asymmetric" || mode == "tf_half_pixel_for_nn") {
    return unscaled(mode == "asymmetric" ? index : index + 0.5);
  }
  if (mode == "align_corners") {
    return where(is_equal(to, 1), 0, index * (from - 1) / (to - 1));
  }
  if (mode == "tf_crop_and_resize") {
    const Value length = (stretch.crop_end - stretch.crop_start) * (from - 1);
    return stretch.crop_start * (from - 1) +
           where(is_equal(to, 1), length * 0.5, index * length / (to - 1));
  }

  const Value centred = unscaled(index + 0.5) - 0.5;
  if (mode == "half_pixel_symmetric") {
    return centred + (from - unscaled(to)) * 0.5;
  }
  return mode == "pytorch_half_pixel" ? where(is_equal(to, 1), 0, centred) : centred;
}

Value nearest_indices(const Call& call, Value coordinates) {
  const std::string_view mode =
      is_old(call) ? "floor"
                   : call.choice("nearest_mode",
                                 {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (mode == "floor" || mode == "round_prefer_ceil") {
    return convert(floor(mode == "floor" ? coordinates : coordinates + 0.5), i64);
  }
  return convert(apply(ScalarOp::ceil, {mode == "ceil" ? coordinates : coordinates - 0.5}), i64);
}

Value interpolate(const Call& call, Value x, const Stretch& stretch, Value coordinates,
                  bool cubic) {
  double scale = 1;
  if (call.flag("antialias")) {
    scale = stretch.scale ? *stretch.scale
                          : static_cast<double>(call.pin(stretch.to)) /
                                static_cast<double>(call.pin(stretch.from));
    scale = scale > 0 && scale < 1 ? scale : 1;
  }
  auto [indices, weights] = neighbours(
      coordinates, cubic ? std::optional(call.real("cubic_coeff_a", -0.75)) : std::nullopt, scale);
  if (call.flag("exclude_outside")) {
    weights = where(is_within(indices, stretch.from), weights, 0);
  }
  if (scale != 1 || call.flag("exclude_outside")) {
    weights = weights / sum(weights, {1});
  }

  const Value values = call.builder().gather(x, clip(indices, 0, stretch.from - 1), stretch.axis);
  return sum(values * with_trailing(weights, x.rank() - 1 - stretch.axis), {stretch.axis + 1},
             false);
}

Value resize(const Call& call) {
  const std::string_view mode = call.choice("mode", {"nearest", "linear", "cubic"});
  Value x = mode == "nearest" ? call[0] : as_real(call[0]);
  std::optional<Value> outside;

  for (const Stretch& stretch : stretches_of(call)) {
    if (stretch.scale.value_or(1) == 1 && stretch.crop_start == 0 && stretch.crop_end == 1 &&
        call.builder().conditions().proves(sym::equal(stretch.from, stretch.to))) {
      continue;
    }

    const Value place = source_coordinates(call, stretch, x.type() == f64 ? f64 : f32);
    x = mode == "nearest"
            ? call.builder().gather(x, clip(nearest_indices(call, place), 0, stretch.from - 1),
                                    stretch.axis)
            : interpolate(call, x, stretch, place, mode == "cubic");
    if (coordinate_mode(call) == "tf_crop_and_resize") {
      const Value off =
          along(is_less(place, 0) | is_less(stretch.from - 1, place), stretch.axis, x.rank());
      outside = outside ? *outside | off : off;
    }
  }

  x = mode == "nearest" ? x : from_real(x, call[0].type());
  const Scalar extrapolated = Scalar::from_double(x.type(), call.real("extrapolation_value", 0));
  return outside ? where(*outside, extrapolated, x) : x;
}

/// The neighbours of a grid's coordinates along one axis, moved or weighted 0 as the padding says.
Neighbours grid_neighbours(const Call& call, Value normal, const Expr& size) {
  const bool corners = call.flag("align_corners");
  const Value place = corners ? (normal + 1) * 0.5 * (size - 1) : ((normal + 1) * size - 1) * 0.5;
  const std::string_view mode =
      call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  auto [indices, weights] =
      mode == "nearest"
          ? Neighbours{with_trailing(from_real(place, i64), 1),
                       filled(call.builder(), 1, place.type(), {1})}
          : neighbours(place, mode.ends_with("cubic") ? std::optional(-0.75) : std::nullopt);

  const std::string_view padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  if (padding == "zeros") {
    weights = where(is_within(indices, size), weights, 0);
  } else if (padding == "reflection") {
    const Expr period = corners ? size * 2 - 2 : size * 2;
    indices = remainder(indices, period);
    indices = minimum(indices, (corners ? period : period - 1) - indices);
  }
  return {clip(indices, 0, size - 1), call.builder().broadcast(weights, indices.shape())};
}

Value grid_sample(const Call& call) {
  const Value x = as_real(call[0]);
  const Value grid = call.input(1, x.rank());
  const Shape space = space_of(x);
  call.require(sym::equal(grid.size(-1), std::ssize(space)),
               "the grid {} does not suit the input {}", {grid.shape(), x.shape()});

  // Both are [batch, points, neighbours]. A grid lists the last axis first.
  const Value points = flatten(widen(grid), 1, grid.rank() - 1);
  Value offsets = filled(call.builder(), 0, i64, {points.size(0), points.size(1), 1});
  Value weights = filled(call.builder(), 1, x.type(), offsets.shape());
  for (int i = 0; i < std::ssize(space); ++i) {
    const Neighbours next =
        grid_neighbours(call, pick(points, 2, std::ssize(space) - 1 - i), space[i]);
    offsets = flatten(with_trailing(offsets, 1) * space[i] + expand_dims(next.indices, {2}), 2, 4);
    weights = flatten(with_trailing(weights, 1) * expand_dims(convert(next.weights, x.type()), {2}),
                      2, 4);
  }

  const Value values =
      take_along_axis(expand_dims(flatten(x, 2, x.rank()), {2}), expand_dims(offsets, {1}), 3);
  const Value result = sum(values * expand_dims(weights, {1}), {3}, false);
  return convert(unflatten(result, 2, sizes_of(grid, 1, grid.rank() - 1)), call[0].type());
}

Value affine_grid(const Call& call) {
  const Value theta = widen(call.input(0, 3));
  const Shape sizes = call.input_sizes(1);
  const int rank = static_cast<int>(sizes.size()) - 2;
  call.require(sym::both(sym::equal(theta.size(1), rank), sym::equal(theta.size(2), rank + 1)),
               "the matrices {} do not suit the size {}", {theta.shape(), sizes});

  const auto column = [&](int index) {
    return expand_dims(pick(theta, 2, index), axis_range(1, rank + 1));
  };
  Value grid = column(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const Expr& size = sizes[2 + axis];
    const Value index = convert(positions(call.builder(), size, rank - axis), theta.type());
    const Value place = call.flag("align_corners") ? index * 2 / sym::max(size - 1, 1) - 1
                                                   : (index * 2 + 1) / size - 1;
    grid = grid + place * column(rank - 1 - axis);
  }
  return convert(grid, call[0].type());
}

}  // namespace

Operators resample_operators() {
  return {
      {"AffineGrid", affine_grid, {1}},
      {"GridSample", grid_sample},
      {"Resize", resize, {1, 2, 3}},
      {"Upsample", resize, {1}},
  };
}

}  // namespace braze::onnx
