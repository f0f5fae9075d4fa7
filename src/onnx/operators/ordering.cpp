// Operators that depend on the order along an axis.

#include "onnx/operators/common.h"

namespace braze::onnx {
namespace {

/// An inclusive scan, as the attributes `reverse` and `exclusive` change it.
Value running(const Call& call, ScalarOp op, int axis, bool is_logarithmic) {
  const auto in_order = [&](Value y) {
    return call.flag("reverse") ? call_op("flip", {y, axis}) : y;
  };

  Value x = in_order(widen(call[0]));
  if (call.flag("exclusive")) {
    const Scalar nothing = is_logarithmic ? Scalar::lowest(x.type()) : identity_of(op, x.type());
    x = narrow(pad(x, axis, 1, 0, nothing), axis, 0, x.size(axis));
  }
  return convert(in_order(call.builder().scan(op, x, axis, is_logarithmic)), call[0].type());
}

template <ScalarOp op>
Value cumulative(const Call& call) {
  const int axis = graph::checked_axis("axis", call.pin(call.input_size(1)), call[0].rank());
  return running(call, op, axis, false);
}

Value log_cum_sum_exp(const Call& call) {
  return running(call, ScalarOp::add, call.axis(0, call[0].rank()), true);
}

Values top_k(const Call& call) {
  const Value x = call[0];
  const int axis = call.axis(-1, x.rank());
  const Expr count = call.has("k") ? call.integer("k") : call.input_size(1);
  call.require(sym::less_equal(count, x.size(axis)), "k is {}, more than the axis of {} has",
               {{count}, x.shape()});
  const Value indices = call.builder().sort(x, {axis, call.flag("largest", true)}, count);
  return {call.builder().gather_elements(x, indices, axis), indices};
}

}  // namespace

Operators ordering_operators() {
  return {
      {"CumProd", cumulative<ScalarOp::mul>, {1}},
      {"CumSum", cumulative<ScalarOp::add>, {1}},
      {"LogCumSumExp", log_cum_sum_exp},
      {"TopK", top_k, {1}},
  };
}

}  // namespace braze::onnx
