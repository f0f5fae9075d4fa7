// Reductions, running totals, and the normalisations that are made of them.
#include <cmath>

#include "base/error.h"
#include "graph/ops/define.h"
#include "graph/ops/norm_parts.h"
#include "graph/shape.h"

namespace braze::graph {
namespace {

using Axes = std::vector<int>;

/// The wide mean, with its axes kept.
Value wide_mean(Value wide, const std::vector<int>& axes) {
  sym::Expr count = 1;
  for (const int axis : checked_axes("mean", axes, wide.rank())) {
    count = count * wide.size(axis);
  }
  return reduce(ScalarOp::add, wide, axes, true) / count;
}

Value first_extreme(std::string_view operation, ScalarOp op, Value x, int axis, bool keep_dims) {
  Builder& builder = x.builder();
  axis = checked_axis(operation, axis, x.rank());
  builder.conditions().require({sym::less(0, x.size(axis)),
                                format("{}: axis {} of {{}} is empty", operation, axis),
                                {x.shape()}});

  const Value exact = widen(x);
  Value found = apply(ScalarOp::equal, {exact, builder.reduce(op, exact, {axis})});
  if (is_float(x.type())) {
    found = apply(ScalarOp::bit_or, {found, is_nan(exact)});
  }
  const Value index = where(found, builder.iota(i64, x.shape(), axis), x.size(axis) - 1);
  return reduce(ScalarOp::min, index, {axis}, keep_dims);
}

template <ScalarOp op>
Value combined(Value x, const Axes& axes, bool keep_dims) {
  return reduce(op, x, axes, keep_dims);
}

template <ScalarOp op>
Value running(Value x, int axis) {
  return x.builder().scan(op, x, axis);
}

template <Value (*search)(Value, int, bool)>
Value on_one_axis(Value x, const Axes& axes, bool keep_dims) {
  if (axes.size() != 1) {
    fail_argument("argmax and argmin take one axis");
  }
  return search(x, axes[0], keep_dims);
}

/// It does not overflow.
Value logsumexp(Value x, const Axes& axes, bool keep_dims) {
  const Value greatest = reduce(ScalarOp::max, x, axes, true);
  const Value total = reduce(ScalarOp::add, apply(ScalarOp::exp, {x - greatest}), axes, true);
  const Value result = where(is_less(apply(ScalarOp::abs, {greatest}), HUGE_VAL),
                             apply(ScalarOp::log, {total}) + greatest, greatest);
  return keep_dims ? result : squeeze(result, axes);
}

Value vector_norm(Value x, const std::optional<Axes>& axes, double order, bool keep_dims) {
  if (order <= 0 || !std::isfinite(order)) {
    fail_argument("the order is {}, but must be positive and finite", order);
  }
  const Value terms = order == 2 ? x * x : apply(ScalarOp::pow, {apply(ScalarOp::abs, {x}), order});
  const Value total =
      reduce(ScalarOp::add, terms, axes.value_or(axis_range(0, x.rank())), keep_dims);
  return order == 2 ? apply(ScalarOp::sqrt, {total}) : apply(ScalarOp::pow, {total, 1 / order});
}

/// If `precise`, it is right in all its digits for a probability near 1, at the cost of a sum.
Value log_softmax(Value x, const Axes& axes, bool precise) {
  const Value shifted = x - reduce(ScalarOp::max, x, axes, true);
  const Value terms = apply(ScalarOp::exp, {shifted});
  if (!precise) {
    return shifted - apply(ScalarOp::log, {reduce(ScalarOp::add, terms, axes, true)});
  }

  const Value is_greatest = is_equal(shifted, 0);
  const Value others = reduce(ScalarOp::add, where(is_greatest, 0, terms), axes, true);
  const Value ties = reduce(ScalarOp::add, convert(is_greatest, x.type()), axes, true) - 1;
  return shifted - apply(ScalarOp::log1p, {others + ties});
}

Value rms_norm(Value x, const Axes& axes, double epsilon) {
  return convert(rms_norm_parts(x, axes, epsilon).normalized, x.type());
}

/// All but x have a value for each channel, in a shape that broadcasts with x.
Value batch_norm(Value x, Value mean, Value variance, const std::optional<Value>& scale,
                 const std::optional<Value>& bias, double epsilon) {
  // The costly operation comes last, so that one factor is stored for each channel.
  const Value spread = variance + epsilon;
  const Value scaled = (x - mean) * (scale ? *scale / apply(ScalarOp::sqrt, {spread})
                                           : apply(ScalarOp::rsqrt, {spread}));
  return bias ? scaled + *bias : scaled;
}

/// With no axes, it reduces them all.
template <Value (*function)(Value, const Axes&, bool)>
Op define_reduction(std::string_view name) {
  return define(name, {"x", {"axes", std::nullopt}, {"keep_dims", false}},
                [](Value x, const std::optional<Axes>& axes, bool keep_dims) {
                  return function(x, axes.value_or(axis_range(0, x.rank())), keep_dims);
                });
}

}  // namespace

Value reduce(ScalarOp op, Value x, const std::vector<int>& axes, bool keep_dims) {
  const Value reduced = x.builder().reduce(op, x, axes);
  return keep_dims ? reduced : squeeze(reduced, axes);
}

Value mean(Value x, const std::vector<int>& axes, bool keep_dims) {
  const Value result = convert(wide_mean(widen_float("mean", x), axes), x.type());
  return keep_dims ? result : squeeze(result, axes);
}

Value variance(Value x, const std::vector<int>& axes, bool keep_dims) {
  const Value wide = widen_float("variance", x);
  const Value centred = wide - wide_mean(wide, axes);
  return convert(mean(centred * centred, axes, keep_dims), x.type());
}

Value argmax(Value x, int axis, bool keep_dims) {
  return first_extreme("argmax", ScalarOp::max, x, axis, keep_dims);
}

Value argmin(Value x, int axis, bool keep_dims) {
  return first_extreme("argmin", ScalarOp::min, x, axis, keep_dims);
}

Value softmax(Value x, const std::vector<int>& axes) {
  const Value wide = widen_float("softmax", x);
  const Value weights = apply(ScalarOp::exp, {wide - reduce(ScalarOp::max, wide, axes, true)});
  return convert(weights / reduce(ScalarOp::add, weights, axes, true), x.type());
}

NormParts rms_norm_parts(Value x, const std::vector<int>& axes, double epsilon) {
  const Value wide = widen_float("rms_norm", x);
  const Value scale = apply(ScalarOp::rsqrt, {wide_mean(wide * wide, axes) + epsilon});
  return {wide * scale, x.builder().fill(Scalar::from_integer(wide.type(), 0), scale.shape()),
          scale};
}

NormParts layer_norm_parts(Value x, const std::vector<int>& axes, double epsilon) {
  const Value wide = widen_float("layer_norm", x);
  const Value centre = wide_mean(wide, axes);
  NormParts parts = rms_norm_parts(wide - centre, axes, epsilon);
  parts.mean = centre;
  return parts;
}

Value layer_norm(Value x, const std::vector<int>& axes, double epsilon) {
  return convert(layer_norm_parts(x, axes, epsilon).normalized, x.type());
}

Ops reduction_ops() {
  return {
      define_reduction<on_one_axis<argmax>>("argmax"),
      define_reduction<on_one_axis<argmin>>("argmin"),
      on_floats(define("batch_norm",
                       {"x",
                        "mean",
                        "variance",
                        {"scale", std::nullopt},
                        {"bias", std::nullopt},
                        {"epsilon", 1e-5}},
                       batch_norm)),
      define("cummax", {"x", "axis"}, running<ScalarOp::max>),
      define("cummin", {"x", "axis"}, running<ScalarOp::min>),
      define("cumprod", {"x", "axis"}, running<ScalarOp::mul>),
      define("cumsum", {"x", "axis"}, running<ScalarOp::add>),
      define("layer_norm", {"x", {"axes", -1}, {"epsilon", 1e-5}}, layer_norm),
      on_floats(define("log_softmax", {"x", {"axes", -1}, {"precise", false}}, log_softmax)),
      define("logcumsumexp", {"x", "axis"},
             [](Value x, int axis) { return x.builder().scan(ScalarOp::add, x, axis, true); }),
      on_floats(define_reduction<logsumexp>("logsumexp")),
      define_reduction<combined<ScalarOp::max>>("max"),
      define_reduction<mean>("mean"),
      define_reduction<combined<ScalarOp::min>>("min"),
      define_reduction<combined<ScalarOp::mul>>("prod"),
      define("rms_norm", {"x", {"axes", -1}, {"epsilon", 1e-5}}, rms_norm),
      define("softmax", {"x", {"axes", -1}}, softmax),
      define_reduction<combined<ScalarOp::add>>("sum"),
      define_reduction<variance>("var"),
      on_floats(define("vector_norm",
                       {"x", {"axes", std::nullopt}, {"order", 2}, {"keep_dims", false}},
                       vector_norm)),
  };
}

}  // namespace braze::graph
