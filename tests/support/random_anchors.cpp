#include "support/random_anchors.h"

#include <cmath>

#include "base/dtype.h"
#include "graph/ops/composites.h"
#include "graph/shape.h"

namespace braze::support {

using namespace graph;

namespace {

Value with_bias(Draft& draft, Value x) {
  return x.rank() == 0 ? x : x + draft.weights(x.type(), {x.size(-1)});
}

/// Brings sums of `depth` products of x with weights back to the size of x.
Item averaged(Draft& draft, const Item& x, Value sums, const sym::Expr& depth) {
  if (draft.random.one_in(3)) {
    draft.output(sums);
  }
  const bool is_real = is_float(sums.type());
  const Value mean = is_real ? sums / sym::max(depth, 1) : sums;
  return {draft.random.one_in(2) ? with_bias(draft, mean) : mean, 2 * x.bound + 2, !is_real};
}

}  // namespace

std::optional<Item> matmul(Draft& draft, const Item& x) {
  if (x.value.type() == boolean) {
    return std::nullopt;
  }

  const sym::Expr& depth = x.value.size(-1);
  Shape shape = {draft.random_size(), depth};
  if (x.value.rank() > 2 && draft.random.one_in(2)) {
    const Shape batch = draft.narrower({x.value.shape().begin(), x.value.shape().end() - 2});
    shape.insert(shape.begin(), batch.begin(), batch.end());
  }

  const bool transposed = draft.random.one_in(2);
  if (!transposed) {
    std::swap(shape[shape.size() - 1], shape[shape.size() - 2]);
  }
  const auto multiply = [&] {
    const Value right = draft.weights(x.value.type(), shape);
    return graph::matmul(x.value, transposed ? move_axis(right, -1, -2) : right);
  };
  // A sibling, as the keys are of the queries.
  if (draft.random.one_in(3)) {
    draft.output(with_bias(draft, multiply()));
  }
  return averaged(draft, x, multiply(), depth);
}

std::optional<Item> layer(Draft& draft, const Item& x) {
  const DType type = x.value.type();
  if (!is_float(type) || x.value.rank() < 2) {
    return std::nullopt;
  }
  const sym::Expr& depth = x.value.size(-1);
  const sym::Expr width = draft.random_size();

  Value left = x.value;
  if (x.value.rank() > 2 && draft.random.one_in(3)) {
    left = move_axis(left, 0, -2);
  }
  if (draft.random.one_in(2)) {
    left = left * draft.weights(type, {depth}) * 0.5;
  }
  const DType stored = draft.random.one_in(3) ? draft.random.pick({f16, bf16, f32}) : type;
  Value right = draft.weights(stored, {depth + 1, width});
  right = convert(draft.builder.slice(right, {{1, 0}, {1, 1}}, {depth, width}), type);

  Value sums = graph::matmul(left, right);
  sums = draft.random.one_in(2) ? with_bias(draft, sums) : sums;
  const Item mean{sums / sym::max(depth, 1), 2 * x.bound + 2, false};
  if (draft.random.one_in(3)) {
    draft.output(mean.value);
  }
  const Item residual = draft.partner(type, mean.value.shape());
  return Item{apply(ScalarOp::tanh, {mean.value}) + residual.value, 1 + residual.bound, false};
}

std::optional<Item> convolve(Draft& draft, const Item& x) {
  if (x.value.type() == boolean || x.value.rank() < 3 || x.value.rank() > 5) {
    return std::nullopt;
  }
  const bool is_second = draft.random.one_in(2);
  const Value image = is_second ? move_axis(x.value, 1, -1) : x.value;
  const sym::Expr& channels = image.size(-1);

  Convolution window;
  window.groups = channels.divisor() % 2 == 0 ? draft.random.between(1, 2) : 1;
  window.transposed = draft.random.one_in(4);
  const std::int64_t filters = draft.random.pick({1, 3, 8}) * window.groups;
  Shape kernel = {window.transposed ? channels : filters};
  Shape space;
  for (int axis = 1; axis + 1 < image.rank(); ++axis) {
    const std::int64_t stride = draft.random.pick({1, 1, 2});
    kernel.emplace_back(draft.random.between(1, 3));
    window.strides.push_back(stride);
    window.dilations.push_back(draft.random.pick({1, 1, 2}));
    window.before.emplace_back(draft.random.pick({0, 0, 1, 1, 2, -1}));
    space.push_back(window.transposed ? image.size(axis) * stride : image.size(axis) / stride);
  }
  kernel.push_back((window.transposed ? filters : channels) / window.groups);

  const Value result =
      draft.builder.convolution(image, draft.weights(image.type(), kernel), window, space);
  const Item y = averaged(draft, x, result, sym::product(kernel) / filters);
  return moved(y, is_second ? move_axis(y.value, -1, 1) : y.value);
}

std::optional<Item> slide(Draft& draft, const Item& x) {
  const DType type = x.value.type();
  if (type == boolean || x.value.rank() < 2 || x.value.rank() > 4) {
    return std::nullopt;
  }
  const bool has_planes = x.value.rank() == 2 || draft.random.one_in(3);
  const Value image = has_planes ? expand_dims(x.value, {x.value.rank()}) : x.value;

  const bool is_weighted = draft.random.one_in(2);
  Window window{is_weighted || draft.random.one_in(2) ? ScalarOp::add : ScalarOp::max};
  window.transposed = draft.random.one_in(4);
  Shape space;
  for (int axis = 1; axis + 1 < image.rank(); ++axis) {
    const std::int64_t stride = draft.random.pick({1, 1, 2, 3});
    window.kernel.emplace_back(draft.random.pick({1, 2, 3, 3, 5}));
    window.strides.push_back(stride);
    window.dilations.push_back(draft.random.pick({1, 1, 2}));
    window.before.emplace_back(draft.random.pick({0, 0, 1, 1, 2, -1}));
    space.push_back(window.transposed ? image.size(axis) * stride : image.size(axis) / stride);
  }

  std::optional<Value> taps;
  if (is_weighted) {
    Shape shape = window.kernel;
    shape.insert(shape.begin(), has_planes ? image.size(0) : 1);
    shape.push_back(image.size(-1));
    taps = draft.weights(type, shape);
  }
  const Value result = draft.builder.sliding_window(image, taps, window, space, type);
  if (window.combine == ScalarOp::add) {
    return averaged(draft, x, result, sym::product(window.kernel));
  }
  // The maximum of padding alone is -inf.
  return is_float(type) ? Item{clip(result, -largest_tame, largest_tame), largest_tame, x.exact}
                        : Item{result};
}

std::optional<Item> attend(Draft& draft, const Item& x) {
  const DType type = x.value.type();
  if (!is_float(type) || x.value.rank() < 2 || x.value.rank() > 4) {
    return std::nullopt;
  }
  const int head = draft.random.pick({8, 8, 24});
  const sym::Expr& depth = x.value.size(-1);
  const Value queries =
      graph::matmul(x.value, draft.weights(type, {depth, head})) / sym::max(depth, 1);

  Shape shape = queries.shape();
  shape.end()[-2] = draft.random.one_in(2) ? shape.end()[-2] : draft.random_size();
  const Value keys = draft.input(type, shape).value;
  Value values = draft.random.one_in(3) ? keys : draft.input(type, shape).value;
  Value scores = graph::matmul(queries, move_axis(keys, -1, -2)) * 0.125;

  // Two edges that docs/serving.md leaves open are kept away from: what -inf does to a NaN that
  // it is added to, and whether a hidden value is read.
  const Shape all = scores.shape();
  if (draft.random.one_in(3)) {
    const Value bias = draft.partner(type, all).value;
    scores = scores + (draft.options.special_values ? apply(ScalarOp::max, {bias, -100}) : bias);
  }
  std::optional<Value> is_seen;
  if (draft.random.one_in(3)) {
    is_seen = apply(ScalarOp::less_equal,
                    {draft.builder.iota(i64, all, -1), draft.builder.iota(i64, all, -2)});
  } else if (draft.options.special_values && draft.random.one_in(2)) {
    is_seen = draft.partner(boolean, all).value;
  }
  if (is_seen) {
    scores = where(*is_seen, scores, -INFINITY);
    values =
        draft.options.special_values
            ? where(apply(ScalarOp::less, {apply(ScalarOp::abs, {values}), INFINITY}), values, 0)
            : values;
  }
  return Item{graph::matmul(softmax(scores, {scores.rank() - 1}), values), 2, false};
}

}  // namespace braze::support
