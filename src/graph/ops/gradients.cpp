// Gradients that are no instance of the operation that they come from.
#include "base/error.h"
#include "graph/ops/define.h"
#include "graph/shape.h"

namespace braze::graph {
namespace {

using Steps = std::vector<std::int64_t>;

/// For x of [batch, space..., channels]: the element under each tap of each window, or 0, as
/// [windows, taps, channels].
Value windows_of(Value x, const Shape& space, const Shape& kernel, const Steps& strides,
                 const Steps& dilations, const Shape& before) {
  Builder& builder = x.builder();
  const int axes = static_cast<int>(space.size());
  const Shape flat = {x.size(0) * sym::product(space), sym::product(kernel), x.size(-1)};

  // Each axis of space becomes two, from the last to the first.
  for (int i = axes; i-- > 0;) {
    const sym::Expr reach = (space[i] - 1) * strides[i] + (kernel[i] - 1) * dilations[i] + 1;
    x = pad(x, 1 + i, before[i], sym::max(reach - before[i] - x.size(1 + i), 0), 0);
    if (kernel[i] == 1) {
      x = expand_dims(narrow(x, 1 + i, 0, space[i], strides[i]), {2 + i});
      continue;
    }
    const Shape both = {space[i], kernel[i]};
    const Value places =
        builder.iota(i64, both, 0) * strides[i] + builder.iota(i64, both, 1) * dilations[i];
    x = builder.gather(x, places, 1 + i);
  }

  std::vector<int> order = {0};
  for (const int first : {1, 2}) {
    for (int i = 0; i < axes; ++i) {
      order.push_back(first + 2 * i);
    }
  }
  order.push_back(x.rank() - 1);
  return builder.reshape(builder.transpose(x, order), flat);
}

/// Of the convolution that takes x, given the gradient of its result. Each group is a matmul over
/// the pixels, unless it has a single channel.
Value convolution_weight_gradient(Value x, Value dy, const Shape& kernel, const Steps& strides,
                                  const Steps& dilations, const Shape& before,
                                  std::int64_t groups) {
  Builder& builder = x.builder();
  const std::size_t axes = kernel.size();
  const auto are_steps = [&](const Steps& steps) {
    return steps.size() == axes && std::ranges::all_of(steps, [](auto step) { return step > 0; });
  };
  if (x.rank() != axes + 2 || dy.rank() != x.rank() || !are_steps(strides) ||
      !are_steps(dilations) || before.size() != axes || groups < 1) {
    fail_argument("convolution_weight_gradient: {} and {} do not suit the kernel {} and its steps",
                  shape_text(x.shape()), shape_text(dy.shape()), shape_text(kernel));
  }

  const Shape space(dy.shape().begin() + 1, dy.shape().end() - 1);
  const Value windows = windows_of(x, space, kernel, strides, dilations, before);
  const sym::Expr& pixels = windows.size(0);
  const sym::Expr& taps = windows.size(1);
  const sym::Expr channels = x.size(-1) / groups;
  const sym::Expr filters = dy.size(-1) / groups;

  Shape shape = {dy.size(-1)};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  shape.push_back(channels);
  if (groups == 1) {
    return builder.reshape(
        builder.matmul(builder.reshape(dy, {pixels, filters}),
                       builder.reshape(windows, {pixels, taps * channels}), {.a_transposed = true}),
        shape);
  }

  if (channels == 1) {
    const Value terms =
        widen(expand_dims(windows, {3})) * widen(builder.reshape(dy, {pixels, 1, groups, filters}));
    const Value sums = convert(reduce(ScalarOp::add, terms, {0}, false), x.type());
    return builder.reshape(move_axis(sums, 0, -1), shape);
  }

  const Value a = move_axis(builder.reshape(dy, {pixels, groups, filters}), 1, 0);
  const Value b = move_axis(builder.reshape(windows, {pixels, taps, groups, channels}), 2, 0);
  return builder.reshape(builder.matmul(a, builder.reshape(b, {groups, pixels, taps * channels}),
                                        {.a_transposed = true}),
                         shape);
}

}  // namespace

Ops gradient_ops() {
  return {
      define("convolution_weight_gradient",
             {"x", "dy", "kernel", "strides", "dilations", "before", {"groups", 1}},
             convolution_weight_gradient),
  };
}

}  // namespace braze::graph
