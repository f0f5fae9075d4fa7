// Operations that only move elements: views, joins, padding and indexing.
#include <algorithm>

#include "base/error.h"
#include "graph/ops/define.h"
#include "graph/shape.h"
#include "graph/text/syntax.h"

namespace braze::graph {
namespace {

/// A Python index as a position in [low, high].
sym::Expr clamped_index(const sym::Expr& index, const sym::Expr& size, const sym::Expr& low,
                        const sym::Expr& high) {
  // No size comes near this. Larger constants stand for "the end", and would overflow below.
  constexpr std::int64_t endless = std::int64_t{1} << 62;
  if (index.bounds().lower >= endless || index.bounds().upper <= -endless) {
    return index.bounds().lower > 0 ? high : low;
  }
  return sym::select(sym::less(index, 0), sym::max(index + size, low), sym::min(index, high));
}

Value window(Value x, const Shape& starts, const std::vector<std::int64_t>& steps,
             const Shape& shape) {
  return x.builder().slice(x, {starts, steps}, shape);
}

Value concatenate(const std::vector<Value>& parts, int axis) {
  if (parts.empty()) {
    fail_argument("concatenate: there is nothing to join");
  }
  return parts[0].builder().concat(parts, axis);
}

Value stack(std::vector<Value> parts, int axis) {
  if (parts.empty()) {
    fail_argument("stack: there is nothing to join");
  }
  for (Value& part : parts) {
    part = expand_dims(part, {checked_axis("stack", axis, part.rank() + 1)});
  }
  return concatenate(parts, axis);
}

Value flip(Value x, const std::vector<int>& axes) {
  for (const int axis : checked_axes("flip", axes, x.rank())) {
    x = narrow(x, axis, x.size(axis) - 1, x.size(axis), -1);
  }
  return x;
}

/// The modes are NumPy's, and only `constant` uses the value.
Value pad_in_mode(Value x, int axis, const sym::Expr& before, const sym::Expr& after,
                  const Operand& value, std::string_view mode) {
  if (mode == "constant") {
    return pad(x, axis, before, after, value);
  }

  const sym::Expr& size = x.size(checked_axis("pad", axis, x.rank()));
  Value source = x.builder().iota(i64, {before + size + after}, 0) - before;
  if (mode == "edge") {
    source = clip(source, 0, size - 1);
  } else if (mode == "wrap") {
    source = remainder(source, size);
  } else if (mode == "reflect") {
    const sym::Expr period = size * 2 - 2;
    const bool reflects_once =
        x.builder().conditions().proves(both(less(before, size), less(after, size)));
    source = reflects_once ? apply(ScalarOp::abs, {source}) : remainder(source, period);
    // The clip changes nothing, but shows that the indices need no check.
    source = clip(minimum(source, period - source), 0, size - 1);
  } else {
    fail_argument("pad: the mode is '{}', not constant, edge, reflect or wrap", mode);
  }
  return x.builder().gather(x, source, axis);
}

Value scatter(Value x, Value indices, Value updates, int axis, std::string_view combine) {
  if (combine == "replace") {
    return x.builder().scatter(std::nullopt, x, indices, updates, axis);
  }
  for (const ScalarOp op : {ScalarOp::add, ScalarOp::mul, ScalarOp::max, ScalarOp::min}) {
    if (combine == reduction_name(op)) {
      return x.builder().scatter(op, x, indices, updates, axis);
    }
  }
  fail_argument("scatter: combine is '{}', not replace, sum, prod, max or min", combine);
}

}  // namespace

Value reshape(Value x, Shape shape) {
  const auto rest = std::ranges::find(shape, sym::Expr(-1));
  if (rest != shape.end()) {
    const Shape asked = shape;
    *rest = 1;
    const sym::Expr total = sym::product(x.shape());
    const sym::Expr others = sym::product(shape);
    if (others == 0 || std::ranges::count(asked, sym::Expr(-1)) > 1) {
      fail_argument("reshape: the -1 in {} is ambiguous", shape_text(asked));
    }

    *rest = sym::exact_quotient(total, others).value_or(total / others);
    x.builder().conditions().require({sym::equal(total, *rest * others),
                                      "reshape: cannot reshape {} to {}",
                                      {x.shape(), asked}});
  }
  return x.builder().reshape(x, shape);
}

Value expand_dims(Value x, const std::vector<int>& axes) {
  Shape shape = x.shape();
  for (const int axis :
       checked_axes("expand_dims", axes, x.rank() + static_cast<int>(axes.size()))) {
    shape.insert(shape.begin() + axis, 1);
  }
  return x.builder().reshape(x, shape);
}

Value squeeze(Value x, const std::vector<int>& axes) {
  Shape shape = x.shape();
  int removed = 0;
  for (const int axis : checked_axes("squeeze", axes, x.rank())) {
    x.builder().conditions().require({sym::equal(x.size(axis), 1),
                                      format("squeeze: axis {} of {{}} is not of size 1", axis),
                                      {x.shape()}});
    shape.erase(shape.begin() + axis - removed++);
  }
  return x.builder().reshape(x, shape);
}

Value move_axis(Value x, int from, int to) {
  from = checked_axis("move_axis", from, x.rank());
  std::vector<int> permutation = axis_range(0, x.rank());
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + checked_axis("move_axis", to, x.rank()), from);
  return x.builder().transpose(x, permutation);
}

Value narrow(Value x, int axis, const sym::Expr& start, const sym::Expr& count, std::int64_t step) {
  axis = checked_axis("slice", axis, x.rank());
  Slice slice = {Shape(x.rank(), 0), std::vector<std::int64_t>(x.rank(), 1)};
  slice.starts[axis] = start;
  slice.steps[axis] = step;

  Shape shape = x.shape();
  shape[axis] = count;
  return x.builder().slice(x, slice, shape);
}

Value slice(Value x, int axis, const sym::Expr& start, const sym::Expr& stop, std::int64_t step) {
  if (step == 0 || step == INT64_MIN) {
    fail_argument("slice: the step cannot be {}", step);
  }

  const sym::Expr& size = x.shape()[checked_axis("slice", axis, x.rank())];
  const sym::Expr low = step > 0 ? 0 : -1;
  const sym::Expr first = clamped_index(start, size, low, size + low);
  const sym::Expr end = clamped_index(stop, size, low, size + low);
  const sym::Expr span = sym::max(step > 0 ? end - first : first - end, 0);
  return narrow(x, axis, first, sym::ceil_div(span, std::abs(step)), step);
}

Value pad(Value x, int axis, const sym::Expr& before, const sym::Expr& after,
          const Operand& value) {
  Builder& builder = x.builder();
  axis = checked_axis("pad", axis, x.rank());
  const Value filler = tensor_of(builder, value, x.type());
  const auto margin = [&](const sym::Expr& size) {
    Shape shape = x.shape();
    shape[axis] = size;
    return builder.broadcast(filler, shape);
  };

  std::vector<Value> parts = {x};
  if (before != 0) {
    parts.insert(parts.begin(), margin(before));
  }
  if (after != 0) {
    parts.push_back(margin(after));
  }
  return builder.concat(parts, axis);
}

Value take_along_axis(Value x, Value indices, int axis) {
  Builder& builder = x.builder();
  axis = checked_axis("take_along_axis", axis, x.rank());
  if (indices.rank() != x.rank()) {
    fail_argument("take_along_axis: the data {} and the indices {} differ in rank",
                  shape_text(x.shape()), shape_text(indices.shape()));
  }

  Shape shape = x.shape();
  shape[axis] = indices.size(axis);
  shape = builder.broadcast_shapes("take_along_axis", shape, indices.shape());
  indices = builder.broadcast(indices, shape);
  shape[axis] = x.size(axis);
  return builder.gather_elements(builder.broadcast(x, shape), indices, axis);
}

Ops movement_ops() {
  return {
      define("broadcast_to", {"x", "shape"},
             [](Value x, const Shape& shape) { return x.builder().broadcast(x, shape); }),
      define("concatenate", {"parts", {"axis", 0}}, concatenate),
      define("expand_dims", {"x", "axes"}, expand_dims),
      define("flip", {"x", "axes"}, flip),
      define("narrow", {"x", "axis", "start", "count", {"step", 1}}, narrow),
      define("pad", {"x", "axis", "before", "after", {"value", 0}, {"mode", "constant"}},
             pad_in_mode),
      define("reshape", {"x", "shape"}, reshape),
      define("scatter", {"x", "indices", "updates", "axis", {"combine", "replace"}}, scatter),
      define("slice", {"x", "axis", "start", "stop", {"step", 1}}, slice),
      define("squeeze", {"x", "axes"}, squeeze),
      define("stack", {"parts", {"axis", 0}}, stack),
      define("take", {"x", "indices", {"axis", 0}},
             [](Value x, Value indices, int axis) { return x.builder().gather(x, indices, axis); }),
      define("take_along_axis", {"x", "indices", "axis"}, take_along_axis),
      define("transpose", {"x", "axes"},
             [](Value x, const std::vector<int>& axes) { return x.builder().transpose(x, axes); }),
      define("window", {"x", "starts", "steps", "shape"}, window),
  };
}

}  // namespace braze::graph
