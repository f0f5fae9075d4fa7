// Matrix products.

#include "onnx/operators/common.h"

namespace braze::onnx {
namespace {

Value scaled(Value x, double factor) {
  if (factor == 1) {
    return x;
  }
  return is_float(x.type()) ? x * factor : convert(convert(x, f64) * factor, x.type());
}

Value gemm(const Call& call) {
  const graph::Matmul layout = {call.flag("transA"), call.flag("transB")};
  const Value product = scaled(call.builder().matmul(call.input(0, 2), call.input(1, 2), layout),
                               call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  if (!call.has_input(2) || beta == 0) {
    return product;
  }
  return product + call.builder().broadcast(scaled(call[2], beta), product.shape());
}

}  // namespace

Operators matrix_operators() {
  return {
      {"Gemm", gemm},
      {"MatMul", [](const Call& call) { return matmul(call[0], call[1]); }},
  };
}

}  // namespace braze::onnx
