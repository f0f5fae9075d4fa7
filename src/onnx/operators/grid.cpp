// GridSample, and the grids that it samples at.

#include "onnx/operators/interpolation.h"
#include "onnx/operators/window.h"

namespace braze::onnx {
namespace {

/// The elements round some coordinates, along a new last axis.
struct Neighbours {
  Value indices;
  Value weights;
};

Neighbours neighbours(const Call& call, Value coordinates) {
  graph::Builder& builder = call.builder();
  const std::string_view mode =
      call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const Value centres = with_trailing(coordinates, 1);
  if (mode == "nearest") {
    return {convert(apply(ScalarOp::round, {centres}), i64),
            filled(builder, 1, centres.type(), {1})};
  }

  const bool cubic = mode.ends_with("cubic");
  const Expr radius = cubic ? 2 : 1;
  const Value before = apply(ScalarOp::floor, {centres});
  const Value distances =
      apply(ScalarOp::abs, {tap_steps(builder, radius, centres.type()) - (centres - before)});
  return {convert(before, i64) + tap_steps(builder, radius, i64),
          kernel_weights(1 - distances, cubic ? std::optional(-0.75) : std::nullopt)};
}

/// The neighbours of a grid's coordinates along one axis, moved or weighted 0 as the padding says.
Neighbours grid_neighbours(const Call& call, Value normal, const Expr& size) {
  const bool corners = call.flag("align_corners");
  const Value place = corners ? (normal + 1) * 0.5 * (size - 1) : ((normal + 1) * size - 1) * 0.5;
  // An infinite coordinate is as any other that is far outside, and no index may wrap.
  constexpr double far = 0x1p62;
  auto [indices, weights] = neighbours(call, clip(place, -far, far));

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

/// From here on, a pixel's channels fill enough of a vector to pay for moving them last and back.
constexpr std::int64_t least_channels_moved = 8;
/// Those of a bicubic sample.
constexpr std::int64_t most_unrolled_neighbours = 16;

/// That takes a pass over the input, which is wasted if the samples read less. The sizes seldom
/// tell before the call, and the pass is not worth a second plan.
bool pays_to_move_channels(const Call& call, Value planes, Value offsets) {
  const std::int64_t count = offsets.size(2).value();
  const Expr reads_less = sym::less(offsets.size(1) * count, planes.size(2));
  return least_channels_moved <= planes.size(1).bounds().upper && 1 < count &&
         count <= most_unrolled_neighbours && !call.builder().conditions().proves(reads_less);
}

/// From [batch, channels, elements] to [batch, channels, points].
Value sample_planes(Value planes, Value offsets, Value weights) {
  const Value values = take_along_axis(expand_dims(planes, {2}), expand_dims(offsets, {1}), 3);
  return sum(weighted(values, expand_dims(weights, {1})), {3}, false);
}

/// The same to [batch, points, channels], so that each lookup serves whole vectors.
Value sample_pixels(Value planes, Value offsets, Value weights) {
  graph::Builder& builder = planes.builder();
  const Value pixels = flatten(move_axis(planes, 1, -1), 0, 2);
  const Value starts = positions(builder, planes.size(0), 2) * planes.size(2);
  const Value rows = starts + offsets;
  const auto term = [&](std::int64_t neighbour) {
    return weighted(builder.gather(pixels, pick(rows, 2, neighbour), 0),
                    narrow(weights, 2, neighbour, 1));
  };

  Value total = term(0);
  for (std::int64_t neighbour = 1; neighbour < offsets.size(2).value(); ++neighbour) {
    total = total + term(neighbour);
  }
  return total;
}

Value grid_sample(const Call& call) {
  const Value x = as_interpolated(call[0]);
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

  const Value planes = flatten(x, 2, x.rank());
  // The points get their axes back before the channels move, which keeps divisions out of indices.
  const Shape sizes = sizes_of(grid, 1, grid.rank() - 1);
  const Value result =
      pays_to_move_channels(call, planes, offsets)
          ? move_axis(unflatten(sample_pixels(planes, offsets, weights), 1, sizes), -1, 1)
          : unflatten(sample_planes(planes, offsets, weights), 2, sizes);
  return convert(result, call[0].type());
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

Operators grid_operators() {
  return {
      {"AffineGrid", affine_grid, {1}},
      {"GridSample", grid_sample},
  };
}

}  // namespace braze::onnx
