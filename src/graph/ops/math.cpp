// The trigonometric and hyperbolic functions that are not primitives.
#include <numbers>

#include "graph/ops/define.h"

namespace braze::graph {
namespace {

using enum ScalarOp;

/// Above this, x² + 1 is x² in every type, and may overflow.
constexpr double huge = 1e9;

Value tan(Value x) {
  return apply(sin, {x}) / apply(cos, {x});
}

Value cosine_of_arcsine(Value x) {
  return apply(sqrt, {(1 - x) * (1 + x)});
}

Value asin(Value x) {
  return apply(atan2, {x, cosine_of_arcsine(x)});
}

Value acos(Value x) {
  return apply(atan2, {cosine_of_arcsine(x), x});
}

Value atan(Value x) {
  return apply(atan2, {x, 1});
}

/// For an odd function. A zero keeps its sign.
Value with_sign_of(Value x, Value magnitude) {
  return where(is_less(0, x), magnitude, where(is_less(x, 0), -magnitude, x));
}

/// 2 sinh(x / 2) cosh(x / 2), in which nothing cancels, and nothing overflows before the result.
Value sinh(Value x) {
  const Value excess = apply(expm1, {apply(abs, {x}) * 0.5});
  const Value root = excess + 1;
  const Value inverse = 1 / root;
  const Value first = excess * (inverse + 1);
  return with_sign_of(x, first * ((root + inverse) * 0.5));
}

/// Both terms come from one exponential, whose error then cancels near 0.
Value cosh(Value x) {
  const Value root = apply(exp, {apply(abs, {x}) * 0.5});
  return root * 0.5 * root + 0.5 / root / root;
}

Value asinh(Value x) {
  const Value size = apply(abs, {x});
  const Value near = apply(log1p, {size + x * x / (1 + apply(sqrt, {1 + x * x}))});
  return with_sign_of(x, where(is_less(huge, size), apply(log, {size}) + std::numbers::ln2, near));
}

Value acosh(Value x) {
  const Value excess = x - 1;
  const Value near = apply(log1p, {excess + apply(sqrt, {excess}) * apply(sqrt, {x + 1})});
  return where(is_less(huge, x), apply(log, {x}) + std::numbers::ln2, near);
}

Value atanh(Value x) {
  return (apply(log1p, {x}) - apply(log1p, {-x})) * 0.5;
}

}  // namespace

Ops math_ops() {
  return {
      on_floats(define("acos", {"x"}, acos)), on_floats(define("acosh", {"x"}, acosh)),
      on_floats(define("asin", {"x"}, asin)), on_floats(define("asinh", {"x"}, asinh)),
      on_floats(define("atan", {"x"}, atan)), on_floats(define("atanh", {"x"}, atanh)),
      on_floats(define("cosh", {"x"}, cosh)), on_floats(define("sinh", {"x"}, sinh)),
      on_floats(define("tan", {"x"}, tan)),
  };
}

}  // namespace braze::graph
