// Resampling along whole axes. Coordinates are fractions of integers, so they are exact.
#include "graph/ops/interpolation.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "base/error.h"
#include "graph/ops/define.h"
#include "graph/shape.h"

namespace braze::graph {
namespace {

using sym::Expr;

/// Over up to so many axes, a linear result is computed straight from x. With more taps than those
/// eight, storing it after each axis costs less than the repeated loads.
constexpr std::size_t most_joint_axes = 3;

/// Along one axis, the result's element i lies at (slope * i + offset) / unit in x.
struct Stretch {
  int axis;
  Expr size;
  Expr slope;
  Expr offset;
  Expr unit;
  /// The kernel is wider than the spacing of x by this fraction, to filter out what a smaller
  /// result cannot show.
  Expr width = 1;
  Expr width_unit = 1;

  Value numerators(Builder& builder) const { return builder.iota(i64, {size}, 0) * slope + offset; }

  /// Whether no element of the result lies right on one of x.
  bool lies_between() const {
    const std::int64_t common = std::gcd(slope.divisor(), unit.divisor());
    return offset.constant() && common != 0 && offset.value() % common != 0;
  }
};

struct Kernel {
  std::optional<double> cubic;
  /// Taps beyond the edge get no weight, rather than the edge's element.
  bool excludes_outside;

  int radius() const { return cubic ? 2 : 1; }
};

struct Tap {
  Value indices;
  Value weights;
};

Value read(Value x, const Stretch& stretch, Value indices) {
  return x.builder().gather(x, clip(indices, 0, x.size(stretch.axis) - 1), stretch.axis);
}

/// So that weights broadcast against what `read` gives.
Value along(Value weights, Value x, const Stretch& stretch) {
  Shape shape = weights.shape();
  shape.resize(shape.size() + x.rank() - 1 - stretch.axis, 1);
  return x.builder().reshape(weights, shape);
}

/// The elements that lie `steps` after the one at or before each of the centres.
Tap tap_at(const Stretch& stretch, const Kernel& kernel, Value centres, const Operand& steps,
           DType type) {
  const Value past = apply(ScalarOp::floor_mod, {centres, stretch.unit});
  const Value distances =
      apply(ScalarOp::abs, {tensor_of(centres.builder(), steps, i64) * stretch.unit - past});
  const Expr one = stretch.unit * stretch.width;
  return {apply(ScalarOp::floor_div, {centres, stretch.unit}) + steps,
          kernel_weights(convert(one - distances * stretch.width_unit, type) / one, kernel.cubic)};
}

/// As a sum along an axis of taps, whose weights are scaled to add up to 1. The taps come before
/// the results, along which vectors then run.
Value filter(Value x, const Stretch& stretch, const Kernel& kernel) {
  Builder& builder = x.builder();
  const Expr radius = ceil_div(stretch.width * kernel.radius(), stretch.width_unit);
  auto [indices, weights] = tap_at(stretch, kernel, stretch.numerators(builder),
                                   expand_dims(tap_steps(builder, radius, i64), {1}), x.type());
  if (kernel.excludes_outside) {
    weights = where(is_at_most(0, indices) & is_less(indices, x.size(stretch.axis)), weights, 0);
  }
  weights = weights / reduce(ScalarOp::add, weights, {0}, true);
  return reduce(ScalarOp::add, weighted(read(x, stretch, indices), along(weights, x, stretch)),
                {stretch.axis}, false);
}

/// With a term for each tap, which makes it pointwise work.
Value interpolate(Value x, std::span<const Stretch> stretches, const Kernel& kernel) {
  if (stretches.empty()) {
    return x;
  }

  const Stretch& stretch = stretches.front();
  const Value centres = stretch.numerators(x.builder());
  std::optional<Value> total;
  for (int step = 1 - kernel.radius(); step <= kernel.radius(); ++step) {
    const auto [indices, own] = tap_at(stretch, kernel, centres, step, x.type());
    const Value weights = along(own, x, stretch);
    Value values = interpolate(read(x, stretch, indices), stretches.subspan(1), kernel);
    if (step != 0 && !stretch.lies_between()) {
      values = where(is_equal(weights, 0), 0, values);
    }
    total = total ? apply(ScalarOp::fma, {values, weights, *total}) : values * weights;
  }
  return *total;
}

Value resample(Value x, std::span<const Stretch> stretches, const Kernel& kernel) {
  const auto is_plain = [&](const Stretch& stretch) {
    return !kernel.excludes_outside && stretch.width == stretch.width_unit;
  };
  if (std::ranges::all_of(stretches, is_plain) && !kernel.cubic &&
      stretches.size() <= most_joint_axes) {
    return interpolate(x, stretches, kernel);
  }

  // Inner axes are gathered element by element, so they come while there are few of the others.
  // A widened kernel is for shrinking, and a plain one mostly for enlarging.
  std::vector<Stretch> ordered(stretches.begin(), stretches.end());
  if (std::ranges::all_of(stretches, is_plain)) {
    std::ranges::reverse(ordered);
  }
  for (const Stretch& stretch : ordered) {
    x = is_plain(stretch) ? interpolate(x, {&stretch, 1}, kernel) : filter(x, stretch, kernel);
  }
  return x;
}

/// `widths` has a numerator and a denominator for each axis. Nearest rounds down.
Value resize(Value x, const std::vector<int>& axes, const Shape& sizes, const Shape& slopes,
             const Shape& offsets, const Shape& units, std::string_view mode,
             double cubic_coefficient, bool exclude_outside, const std::optional<Shape>& widths) {
  for (const Shape* list : {&sizes, &slopes, &offsets, &units}) {
    if (list->size() != axes.size() || (widths && widths->size() != 2 * axes.size())) {
      fail_argument(
          "resize: each of its {} axes needs a size, a slope, an offset and a unit, and any width "
          "is two numbers",
          axes.size());
    }
  }
  checked_axes("resize", axes, x.rank());

  std::vector<Stretch> stretches;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int axis = checked_axis("resize", axes[i], x.rank());
    stretches.push_back({axis, sizes[i], slopes[i], offsets[i], units[i],
                         widths ? (*widths)[2 * i] : 1, widths ? (*widths)[2 * i + 1] : 1});

    // A kernel's integers would wrap. The margin is for the taps on either side.
    constexpr std::int64_t largest = INT64_MAX / 8;
    const Expr last = slopes[i] * sizes[i] + offsets[i];
    x.builder().conditions().require({less_equal(max(last, -last), largest),
                                      "resize: the coordinates from {} to {} overflow",
                                      {{x.size(axis)}, {sizes[i]}}});
  }

  if (mode == "nearest") {
    for (const Stretch& stretch : stretches) {
      x = read(x, stretch,
               apply(ScalarOp::floor_div, {stretch.numerators(x.builder()), stretch.unit}));
    }
    return x;
  }
  if (mode != "linear" && mode != "cubic") {
    fail_argument("resize: the mode is '{}', not nearest, linear or cubic", mode);
  }
  const Kernel kernel{mode == "cubic" ? std::optional(cubic_coefficient) : std::nullopt,
                      exclude_outside};
  return convert(resample(widen_float("resize", x), stretches, kernel), x.type());
}

}  // namespace

Value kernel_weights(Value nearness, std::optional<double> cubic) {
  if (!cubic) {
    return relu(nearness);
  }

  // Keys' polynomials, with their roots factored out.
  const double a = *cubic;
  const Value distance = 1 - nearness;
  const Value inner = nearness * (1 + distance - (a + 2) * distance * distance);
  const Value outer = -a * nearness * (1 + nearness) * (1 + nearness);
  return where(is_at_most(nearness, -1), 0, where(is_less(nearness, 0), outer, inner));
}

Value tap_steps(Builder& builder, const Expr& radius, DType type) {
  return builder.iota(type, {radius * 2}, 0) - (radius - 1);
}

Value weighted(Value values, Value weights) {
  return where(is_equal(weights, 0), 0, values) * weights;
}

Ops interpolation_ops() {
  return {define("resize",
                 {"x",
                  "axes",
                  "sizes",
                  "slopes",
                  "offsets",
                  "units",
                  {"mode", "nearest"},
                  {"cubic_coefficient", -0.75},
                  {"exclude_outside", false},
                  {"widths", std::nullopt}},
                 resize)};
}

}  // namespace braze::graph
