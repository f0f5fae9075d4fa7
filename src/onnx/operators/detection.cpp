// The operators of object detectors.

#include <array>
#include <cmath>

#include "onnx/operators/interpolation.h"
#include "onnx/operators/ragged.h"

namespace braze::onnx {
namespace {

// NonMaxSuppression.

/// The ends of boxes along one of their two axes.
std::pair<Value, Value> ends_of(Value boxes, int axis, bool are_centred) {
  const Value first = pick(boxes, -1, axis);
  const Value second = pick(boxes, -1, axis + 2);
  if (are_centred) {
    return {first - second / 2, first + second / 2};
  }
  return {minimum(first, second), maximum(first, second)};
}

/// The intersection over the union of each pair of the boxes that `order` lists.
Value overlaps(Value boxes, Value order, bool are_centred) {
  const auto of_row = [](Value x) { return expand_dims(x, {3}); };
  const auto of_column = [](Value x) { return expand_dims(x, {2}); };
  const auto in_order = [&](Value x) { return take_along_axis(expand_dims(x, {1}), order, 2); };

  Value shared = filled(boxes.builder(), 1, boxes.type());
  Value area = shared;
  for (int axis = 0; axis < 2; ++axis) {
    const auto [first, last] = ends_of(boxes, axis, are_centred);
    const Value low = in_order(first);
    const Value high = in_order(last);
    shared = shared *
             relu(minimum(of_row(high), of_column(high)) - maximum(of_row(low), of_column(low)));
    area = area * (high - low);
  }
  return where(is_less(0, shared), shared / (of_row(area) + of_column(area) - shared), 0);
}

Value non_max_suppression(const Call& call) {
  graph::Builder& builder = call.builder();
  Value boxes = widen(call.input(0, 3));
  Value scores = widen(call.input(1, 3));
  call.require(sym::both(sym::both(sym::equal(boxes.size(0), scores.size(0)),
                                   sym::equal(boxes.size(1), scores.size(2))),
                         sym::equal(boxes.size(2), 4)),
               "the boxes {} do not suit the scores {}", {boxes.shape(), scores.shape()});
  const Shape shape = builder.conditions().simplify(scores.shape());
  boxes = builder.reshape(boxes, {shape[0], shape[2], 4});
  scores = builder.reshape(scores, shape);
  const auto threshold = [&](std::size_t input) {
    return convert(as_scalar(call[input]), scores.type());
  };
  const Expr most = call.has_input(2) ? call.input_size(2) : 0;

  // Only as many of the best are sorted as some class has candidates. NaN puts the others last.
  const Value is_candidate = call.has_input(4) ? is_less(threshold(4), scores) : !is_nan(scores);
  const Value candidates = sum(convert(is_candidate, i32), {2});
  const Expr count =
      call.has_input(4)
          ? sym::min(call.read_size(relu(reduce(ScalarOp::max, candidates, {0, 1, 2}, false))),
                     shape[2])
          : shape[2];
  const Value order = builder.sort(where(is_candidate, -scores, NAN), {2}, count);

  const Value shares = overlaps(boxes, order, call.flag("center_point_box"));
  const Value is_listed = is_less(builder.iota(i32, {count}, 0), candidates);
  const Value conflicts =
      is_less(call.has_input(3) ? Operand(threshold(3)) : 0, shares) | !expand_dims(is_listed, {2});
  const Value kept =
      kept_positions(call, flatten(builder.suppress(conflicts, most) & is_listed, 0, 3));
  const Value set = floor_div(kept, count);
  return stack({floor_div(set, shape[1]), remainder(set, shape[1]),
                builder.gather(flatten(order, 0, 3), kept, 0)},
               1);
}

// RoiAlign.

/// How the regions are cut into bins along one axis. Each is a vector.
struct Bins {
  Value start;
  Value size;
  /// How many samples a bin takes.
  Value samples;
};

std::int64_t bin_count(const Call& call, int axis) {
  return call.count(axis == 0 ? "output_height" : "output_width", 1);
}

Bins bins_of(const Call& call, int axis) {
  const bool centres =
      call.version() >= 16 && call.choice("coordinate_transformation_mode",
                                          {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const auto edge = [&](int column) {
    const Value given = widen(pick(call.input(1, 2), 1, column));
    return given * call.real("spatial_scale", 1) - (centres ? 0.5 : 0);
  };
  const Value start = edge(1 - axis);
  const Value length = edge(3 - axis) - start;
  const Value size = (centres ? length : maximum(length, 1)) / bin_count(call, axis);
  const auto ratio = static_cast<double>(call.integer("sampling_ratio", 0));
  return {start, size,
          ratio > 0 ? filled(call.builder(), ratio, size.type(), size.shape())
                    : relu(apply(ScalarOp::ceil, {size}))};
}

/// The samples that a bin takes, of all regions in a row. Each is a vector.
using Samples = RaggedElements;

Samples even_samples(const Call& call, const Expr& regions, const Expr& each) {
  const Value index = positions(call.builder(), regions * each);
  return {floor_div(index, each), remainder(index, each)};
}

/// Their total is read from the device. A region that takes none gets one, which is not used.
Samples uneven_samples(const Call& call, Value wanted) {
  // No device has room for more, and their sum must not wrap.
  constexpr double too_many = 0x1p40;
  const Value counts = maximum(convert(minimum(wanted, too_many), i64), 1);
  return elements_of_rows(call, counts);
}

/// One of the two elements round each sample along an axis. Both are [samples, bins].
struct Neighbour {
  Value index;
  Value weight;
};

/// `number` counts a region's samples along this axis.
std::array<Neighbour, 2> neighbours_of(const Call& call, int axis, Value region, Value number) {
  graph::Builder& builder = call.builder();
  const Bins bins = bins_of(call, axis);
  const Expr& size = call[0].size(2 + axis);
  const auto own = [&](Value x) { return with_trailing(builder.gather(x, region, 0), 1); };

  const DType type = bins.size.type();
  const Value place = own(bins.start) +
                      builder.iota(type, {bin_count(call, axis)}, 0) * own(bins.size) +
                      (with_trailing(convert(number, type), 1) + 0.5) * own(bins.size) /
                          maximum(own(bins.samples), 1);
  const Value inside = clip(place, 0, size - 1);
  const auto neighbour = [&](Value element) -> Neighbour {
    return {clip(convert(element, i64), 0, size - 1),
            where(is_at_most(-1, place) & is_at_most(place, size),
                  1 - apply(ScalarOp::abs, {element - inside}), 0)};
  };
  const Value before = apply(ScalarOp::floor, {inside});
  return {neighbour(before), neighbour(before + 1)};
}

/// The four weighted elements round each sample, combined: [samples, bins down, bins across,
/// channels]. With the channels last, each lookup serves whole vectors.
Value sampled(const Call& call, const Samples& samples, ScalarOp combine) {
  graph::Builder& builder = call.builder();
  const Value x = call.input(0, 4);
  const Value pixels = flatten(move_axis(x, 1, -1), 0, 3);
  const auto own = [&](Value each) { return builder.gather(convert(each, i64), samples.row, 0); };
  const Value image = with_trailing(own(call.input(2, 1)), 2);
  const Value across = maximum(own(bins_of(call, 1).samples), 1);

  const std::array columns =
      neighbours_of(call, 1, samples.row, remainder(samples.position, across));
  std::optional<Value> result;
  for (const Neighbour& row :
       neighbours_of(call, 0, samples.row, floor_div(samples.position, across))) {
    for (const Neighbour& column : columns) {
      const Value pixel = (image * x.size(2) + with_trailing(row.index, 1)) * x.size(3) +
                          expand_dims(column.index, {1});
      const Value term =
          weighted(widen(builder.gather(pixels, pixel, 0)),
                   with_trailing(row.weight, 2) * expand_dims(column.weight, {1, 3}));
      result = result ? apply(combine, {*result, term}) : term;
    }
  }
  return *result;
}

Value roi_align(const Call& call) {
  graph::Builder& builder = call.builder();
  const Expr regions = call.input(1, 2).size(0);
  const ScalarOp combine =
      call.choice("mode", {"avg", "max"}) == "avg" ? ScalarOp::add : ScalarOp::max;
  const Value wanted = bins_of(call, 0).samples * bins_of(call, 1).samples;

  const auto combined = [&] {
    if (const Expr ratio = call.integer("sampling_ratio", 0); ratio.value() > 0) {
      const Value terms = sampled(call, even_samples(call, regions, ratio * ratio), combine);
      return reduce(combine, unflatten(terms, 0, {regions, ratio * ratio}), {1}, false);
    }
    const Samples samples = uneven_samples(call, wanted);
    const Value terms = sampled(call, samples, combine);
    const Value nothing =
        builder.fill(identity_of(combine, terms.type()), joined({regions}, sizes_of(terms, 1, 4)));
    return builder.scatter(combine, nothing, with_trailing(samples.row, 3), terms, 0);
  };

  const Value count = with_trailing(wanted, 3);
  const Value result = combine == ScalarOp::add ? combined() / count : combined();
  return convert(move_axis(where(is_equal(count, 0), 0, result), -1, 1), call[0].type());
}

}  // namespace

Operators detection_operators() {
  return {{"NonMaxSuppression", non_max_suppression, {2}}, {"RoiAlign", roi_align}};
}

}  // namespace braze::onnx
