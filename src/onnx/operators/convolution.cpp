// Convolutions and pools.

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

Values causal_conv_with_state(const Call& call) {
  graph::Builder& builder = call.builder();
  const Value x = call.input(0, 3);
  const Value weights = call.input(1, 3);
  const std::int64_t dilation = call.count("dilation", 1);
  const Expr history = (weights.size(2) - 1) * dilation;
  const Value whole =
      call.has_input(3) ? builder.concat({call[3], x}, 2) : pad(x, 2, history, 0, 0);
  call.require(sym::equal(whole.size(2), history + x.size(2)),
               "the state does not suit the weights {}", {weights.shape()});

  const graph::Convolution window{{1}, {dilation}, {0}, call.pin(x.size(1))};
  Value y = widen(move_axis(
      builder.convolution(move_axis(whole, 1, -1), move_axis(weights, 1, -1), window, {x.size(2)}),
      -1, 1));
  y = call.has_input(2) ? y + along(widen(call[2]), 1, 3) : y;
  y = call.choice("activation", {"none", "silu", "swish"}) == "none" ? y : silu(y);
  return {convert(y, x.type()), narrow(whole, 2, x.size(2), history)};
}

Value col2im(const Call& call) {
  const Value x = call.input(0, 3);
  const Shape block = call.input_sizes(2);
  const Window forward(call, call.input_sizes(1), block);
  call.require(sym::equal(x.size(2), sym::product(forward.output())),
               "the input {} does not have a column for each of the blocks {}",
               {x.shape(), forward.output()});

  const Window window = forward.inverse();
  const Taps taps = window.taps();
  const Value columns = unflatten(x, 1, {x.size(1) / sym::product(block), sym::product(block)});
  const Value values = take_along_axis(columns, expand_dims(taps.offsets, {0, 1}), 3);
  return unflatten(sum(where(taps.inside.value(), values, 0), {2}, false), 2, window.output());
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
  return convert(order == 2 ? apply(ScalarOp::sqrt, {total}) : apply(ScalarOp::pow, {total, 1 / order}),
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
      {"CausalConvWithState", causal_conv_with_state},
      {"Col2Im", col2im, {1, 2}},
      {"Conv", [](const Call& call) { return with_bias(call, convolve(call, call[0], call[1])); }},
      {"ConvTranspose", conv_transpose},
      {"GlobalAveragePool", [](const Call& call) { return mean(call[0], space_axes(call), true); }},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", global_max_pool},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
  };
}

}  // namespace braze::onnx
