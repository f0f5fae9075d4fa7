// Convolutions and pools.

#include <span>
#include <utility>

#include "onnx/operators/interpolation.h"
#include "onnx/operators/window.h"

namespace braze::onnx {
namespace {

Value with_bias(const Call& call, Value y) {
  return call.has_input(2) ? y + along(call[2], 1, y.rank()) : y;
}

void require_channels(const Call& call, Value x, Value weights, const Expr& channels) {
  const Expr groups = call.count("group", 1);
  call.require(sym::both(sym::equal(x.size(1), channels), sym::divisible(weights.size(0), groups)),
               format("the input {{}} does not suit the weights {{}} with group = {}", groups),
               {x.shape(), weights.shape()});
}

Value conv_transpose(const Call& call) {
  const Value x = call[0];
  const Value weights = call[1];
  require_channels(call, x, weights, weights.size(0));
  const Window window = Window::transposed(call, space_of(x), space_of(weights));
  return with_bias(call, window.convolve(x, weights, call.count("group", 1)));
}

/// From [a, taps, b, blocks, c] to [a, b, elements, c]. Taps that are a stride apart land on the
/// same elements, from neighbouring blocks, so each run of a stride's taps is shifted as a whole.
Value overlap_add(const Call& call, Value x, const WindowAxis& axis) {
  const std::int64_t runs = call.unrolled(sym::ceil_div(axis.reach(), axis.stride));
  x = narrow(flatten(pad(expand_dims(x, {2}), 2, 0, axis.dilation - 1, 0), 1, 3), 1, 0,
             axis.reach());
  x = unflatten(pad(x, 1, 0, runs * axis.stride - axis.reach(), 0), 1, {runs, axis.stride});

  const auto shifted = [&](std::int64_t run) {
    return pad(move_axis(pick(x, 1, run), 1, 3), 2, run, runs - 1 - run, 0);
  };
  Value total = shifted(0);
  for (std::int64_t run = 1; run < runs; ++run) {
    total = total + shifted(run);
  }

  total = flatten(total, 2, 4);
  const Expr uncovered = sym::max(axis.before + axis.input - total.size(2), 0);
  return narrow(pad(total, 2, 0, call.builder().conditions().simplify(uncovered), 0), 2,
                axis.before, axis.input);
}

Value col2im(const Call& call) {
  const Value given = call.input(0, 3);
  const Shape image = call.input_sizes(1);
  const Integers sizes = call.input_integers(2);
  const Shape block(sizes.begin(), sizes.end());
  const Window window(call, image, block);
  const Shape blocks = window.output();
  call.require(sym::both(sym::equal(given.size(2), sym::product(blocks)),
                         sym::divisible(given.size(1), sym::product(block))),
               "the input {} does not have a column for each of {} blocks of {}",
               {given.shape(), blocks, block});

  const Shape planes = {given.size(0), given.size(1) / sym::product(block)};
  Value x = widen(given);
  for (std::size_t i = block.size(); i-- > 0;) {
    const Shape shape = {sym::product(planes) * sym::product(std::span(block).first(i)), block[i],
                         sym::product(std::span(blocks).first(i)), blocks[i],
                         sym::product(std::span(image).subspan(i + 1))};
    x = overlap_add(call, call.builder().reshape(x, shape), window.axis(i));
  }
  return convert(call.builder().reshape(x, joined(planes, image)), given.type());
}

/// The elements round the points that DeformConv samples, as rows of its input with the channels
/// last. Both are [batch, outputs, taps, offset groups].
struct Corner {
  Value row;
  Value weight;
};

std::vector<Corner> deformed_corners(const Call& call, const Window& window, const Shape& shape) {
  graph::Builder& builder = call.builder();
  const Shape space = space_of(call[0]);
  const Expr& batch = shape[0];
  const auto arranged = [&](std::size_t input, const Expr& parts) {
    return transpose(
        builder.reshape(widen(call[input]), {batch, shape[3], shape[2], parts, shape[1]}),
        {3, 0, 4, 2, 1});
  };
  const Value offsets = arranged(2, std::ssize(space));

  std::vector<Corner> corners = {
      {positions(builder, batch, 3),
       call.has_input(4) ? pick(arranged(4, 1), 0, 0) : filled(builder, 1, offsets.type())}};
  for (int axis = 0; axis < std::ssize(space); ++axis) {
    // An offset that is infinite is as any other that is far outside, and no index may wrap.
    constexpr double far = 0x1p40;
    const Value offset = clip(pick(offsets, 0, axis), -far, far);
    const Value whole = apply(ScalarOp::floor, {offset});
    const Value first = with_trailing(transpose(window.places(axis), {1, 0}), 1);

    for (const auto& [row, weight] : std::exchange(corners, {})) {
      for (int side = 0; side < 2; ++side) {
        const Value place = first + convert(whole, i64) + side;
        const Value share = side == 0 ? 1 - (offset - whole) : offset - whole;
        corners.push_back({row * space[axis] + clip(place, 0, space[axis] - 1),
                           where(is_within(place, space[axis]), weight * share, 0)});
      }
    }
  }
  return corners;
}

/// It samples each tap of each output, and convolves those with a window that covers the taps.
Value deform_conv(const Call& call) {
  graph::Builder& builder = call.builder();
  const Value x = call[0];
  const Value weights = call[1];
  const std::int64_t groups = call.count("group", 1);
  require_channels(call, x, weights, weights.size(1) * groups);
  const Window window(call, space_of(x), space_of(weights));
  const Expr outputs = sym::product(window.output());
  const Expr taps = sym::product(space_of(weights));
  const Expr sets = call.count("offset_group", 1);

  const Value rows = builder.reshape(
      move_axis(x, 1, -1), {x.size(0) * sym::product(space_of(x)) * sets, x.size(1) / sets});
  Value samples = filled(builder, 0, compute_type(x.type()));
  for (const auto& [row, weight] :
       deformed_corners(call, window, {x.size(0), outputs, taps, sets})) {
    const Value values = builder.gather(rows, row * sets + positions(builder, sets), 0);
    samples = samples + weighted(widen(values), with_trailing(weight, 1));
  }

  const Value y = builder.convolution(
      flatten(convert(samples, x.type()), 3, 5),
      builder.reshape(move_axis(weights, 1, -1), {weights.size(0), 1, taps, weights.size(1)}),
      {{1, 1}, {1, 1}, {0, 0}, groups}, {outputs, 1});
  const Value result = move_axis(unflatten(squeeze(y, {2}), 1, window.output()), -1, 1);
  return call.has_input(3) ? result + along(call[3], 1, result.rank()) : result;
}

Window pool_window(const Call& call) {
  const Integers& kernel = call.integers("kernel_shape");
  return {call, space_of(call[0]), {kernel.begin(), kernel.end()}};
}

/// The offsets in all of x of the taps that `chosen` picks, which is [batch, channels, 1, outputs].
Value pool_indices(const Call& call, const Window& window, Value chosen) {
  const Value x = call[0];
  const Shape space = space_of(x);
  Value offsets = take_along_axis(expand_dims(window.taps().offsets, {0, 1}), chosen, 2);
  if (call.flag("storage_order")) {
    Value rest = offsets;
    offsets = filled(call.builder(), 0, i64);
    for (auto size = space.rbegin(); size != space.rend(); ++size) {
      offsets = offsets * *size + remainder(rest, *size);
      rest = floor_div(rest, *size);
    }
  }
  const Value plane =
      positions(call.builder(), x.size(0), 3) * x.size(1) + positions(call.builder(), x.size(1), 2);
  return unflatten(squeeze(plane * sym::product(space) + offsets, {2}), 2, window.output());
}

Values max_pool(const Call& call) {
  const Window window = pool_window(call);
  Values results = {window.pool("max_pool", call[0])};

  if (call.wants_output(1)) {
    // The padding may equal the greatest element, and is never chosen.
    const Value values = window.read(call[0], Scalar::lowest(call[0].type()));
    const Value greatest = expand_dims(flatten(results[0], 2, results[0].rank()), {2});
    const Value found = is_equal(values, greatest) | is_nan(values);
    const std::optional<Value> inside = window.taps().inside;
    results.push_back(pool_indices(
        call, window, argmax(convert(inside ? found & *inside : found, i32), 2, true)));
  }
  return results;
}

Value average_pool(const Call& call) {
  const Window window = pool_window(call);
  return window.pool("average_pool", call[0], call.flag("count_include_pad"));
}

double lp_order(const Call& call) {
  return call.version() < 2 ? call.real("p", 2) : static_cast<double>(call.count("p", 2));
}

Value lp_pool(const Call& call) {
  const double order = lp_order(call);
  const Value powers = apply(ScalarOp::pow, {apply(ScalarOp::abs, {widen(call[0])}), order});
  const Value total = pool_window(call).pool("sum_pool", powers);
  return convert(
      order == 2 ? apply(ScalarOp::sqrt, {total}) : apply(ScalarOp::pow, {total, 1 / order}),
      call[0].type());
}

std::vector<int> space_axes(const Call& call) {
  return axis_range(2, 2 + static_cast<int>(space_of(call[0]).size()));
}

Value global_lp_pool(const Call& call) {
  return call_op("vector_norm", {call[0], space_axes(call), lp_order(call), true});
}

Value global_max_pool(const Call& call) {
  return reduce(ScalarOp::max, call[0], space_axes(call), true);
}

}  // namespace

Value convolve(const Call& call, Value x, Value weights) {
  const Expr groups = call.count("group", 1);
  require_channels(call, x, weights, weights.size(1) * groups);
  return Window(call, space_of(x), space_of(weights)).convolve(x, weights, groups.value());
}

Operators convolution_operators() {
  return {
      {"AveragePool", average_pool},
      {"Col2Im", col2im, {1, 2}},
      {"Conv", [](const Call& call) { return with_bias(call, convolve(call, call[0], call[1])); }},
      {"ConvTranspose", conv_transpose},
      {"DeformConv", deform_conv},
      {"GlobalAveragePool", [](const Call& call) { return mean(call[0], space_axes(call), true); }},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", global_max_pool},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
  };
}

}  // namespace braze::onnx
