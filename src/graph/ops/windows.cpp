// Pools, over tensors of [batch, channels, space...], and the primitive that they are made of.
#include <algorithm>

#include "base/error.h"
#include "graph/ops/define.h"
#include "graph/shape.h"
#include "graph/text/syntax.h"

namespace braze::graph {
namespace {

using Steps = std::vector<std::int64_t>;
using sym::Expr;

/// One thread combines all the taps of a result. A pool with more than this, whose results tend to
/// be few, takes one axis at a time.
constexpr std::int64_t most_joint_taps = 256;

Value sliding_window(Value x, std::string_view combine, const Shape& kernel, const Steps& strides,
                     const Steps& dilations, const Shape& before, const Shape& space, DType type,
                     std::optional<Value> weights, bool transposed) {
  for (const ScalarOp op : {ScalarOp::add, ScalarOp::max}) {
    if (combine == reduction_name(op)) {
      return x.builder().sliding_window(
          x, weights, {op, kernel, strides, dilations, before, transposed}, space, type);
    }
  }
  fail_argument("sliding_window: combine is '{}', not sum or max", combine);
}

/// The window along one axis, which leaves the others as they are.
Window along(const Window& window, std::size_t axis) {
  const std::size_t axes = window.kernel.size();
  Window one{window.combine, Shape(axes, 1), Steps(axes, 1), Steps(axes, 1), Shape(axes, 0)};
  one.kernel[axis] = window.kernel[axis];
  one.strides[axis] = window.strides[axis];
  one.dilations[axis] = window.dilations[axis];
  one.before[axis] = window.before[axis];
  return one;
}

Value pool(Value x, const Window& window, const Shape& space, DType type) {
  Builder& builder = x.builder();
  x = move_axis(x, 1, -1);
  Value y = builder.sliding_window(x, std::nullopt, window, space, type);

  if (sym::product(window.kernel).bounds().lower > most_joint_taps) {
    y = x;
    Shape reached(x.shape().begin() + 1, x.shape().end() - 1);
    for (std::size_t axis = 0; axis < space.size(); ++axis) {
      reached[axis] = space[axis];
      y = builder.sliding_window(y, std::nullopt, along(window, axis), reached, type);
    }
  }
  return move_axis(y, -1, 1);
}

Value max_pool(Value x, const Shape& kernel, const Steps& strides, const Steps& dilations,
               const Shape& before, const Shape& space) {
  return pool(x, {ScalarOp::max, kernel, strides, dilations, before}, space, x.type());
}

Value sum_pool(Value x, const Shape& kernel, const Steps& strides, const Steps& dilations,
               const Shape& before, const Shape& space) {
  const Window window{ScalarOp::add, kernel, strides, dilations, before};
  return convert(pool(x, window, space, compute_type(x.type())), x.type());
}

/// For each of the `outputs` along the axis, how many of its taps lie in [low, high).
Value taps_within(Builder& builder, const Window& window, std::size_t axis, const Expr& outputs,
                  const Expr& low, const Expr& high) {
  const Expr& kernel = window.kernel[axis];
  const Expr& before = window.before[axis];
  const std::int64_t stride = window.strides[axis];
  const std::int64_t dilation = window.dilations[axis];
  const Expr last = (outputs - 1) * stride - before + (kernel - 1) * dilation;
  if (builder.conditions().proves(both(less_equal(low, -before), less(last, high)))) {
    return builder.size(kernel, i64);
  }

  Shape shape(window.kernel.size() - axis, 1);
  shape[0] = outputs;
  const Value start = builder.iota(i64, shape, 0) * stride - before;
  const auto taps_below = [&](const Expr& limit) {
    const Value room = limit + (dilation - 1) - start;
    return clip(dilation == 1 ? room : apply(ScalarOp::floor_div, {room, dilation}), 0, kernel);
  };
  return taps_below(high) - taps_below(low);
}

/// What each of the `outputs` divides by. With `after`, the padding on both sides counts as zeros.
Value tap_counts(Builder& builder, const Window& window, const Shape& inputs, const Shape& outputs,
                 const std::optional<Shape>& after, DType type) {
  if (after && after->size() != outputs.size()) {
    fail_argument("average_pool: the padding {} does not suit the space {}", shape_text(*after),
                  shape_text(outputs));
  }

  Value count = tensor_of(builder, 1, type);
  for (std::size_t axis = 0; axis < outputs.size(); ++axis) {
    const Expr low = after ? -window.before[axis] : 0;
    const Expr high = inputs[axis] + (after ? (*after)[axis] : 0);
    count = count * convert(taps_within(builder, window, axis, outputs[axis], low, high), type);
  }
  return count;
}

Shape space_of(Value x) {
  return {x.shape().begin() + 2, x.shape().end()};
}

Value average_pool(Value x, const Shape& kernel, const Steps& strides, const Steps& dilations,
                   const Shape& before, const Shape& space, const std::optional<Shape>& after) {
  const Window window{ScalarOp::add, kernel, strides, dilations, before};
  const Value total = pool(x, window, space, widen_float("average_pool", x).type());
  return convert(total / tap_counts(x.builder(), window, space_of(x), space, after, total.type()),
                 x.type());
}

/// `space` is that of the pool's operand.
Value average_pool_gradient(Value dy, const Shape& kernel, const Steps& strides,
                            const Steps& dilations, const Shape& before, const Shape& space,
                            const std::optional<Shape>& after) {
  const Window window{ScalarOp::add, kernel, strides, dilations, before, /*transposed=*/true};
  const Value wide = widen_float("average_pool_gradient", dy);
  const auto spread = [&](Value x) {
    return move_axis(
        dy.builder().sliding_window(move_axis(x, 1, -1), std::nullopt, window, space, wide.type()),
        -1, 1);
  };

  // It also checks the window, which the counts rely on.
  const Value sums = spread(dy);
  const Value counts = tap_counts(dy.builder(), window, space, space_of(dy), after, wide.type());
  return convert(counts.rank() == 0 ? sums / counts : spread(wide / counts), dy.type());
}

}  // namespace

Ops window_ops() {
  return {
      define("average_pool",
             {"x", "kernel", "strides", "dilations", "before", "space", {"after", std::nullopt}},
             average_pool),
      define("average_pool_gradient",
             {"dy", "kernel", "strides", "dilations", "before", "space", {"after", std::nullopt}},
             average_pool_gradient),
      define("max_pool", {"x", "kernel", "strides", "dilations", "before", "space"}, max_pool),
      define("sliding_window",
             {"x",
              "combine",
              "kernel",
              "strides",
              "dilations",
              "before",
              "space",
              "type",
              {"weights", std::nullopt},
              {"transposed", false}},
             sliding_window),
      define("sum_pool", {"x", "kernel", "strides", "dilations", "before", "space"}, sum_pool),
  };
}

}  // namespace braze::graph
