// Matmuls and convolutions.
#include <algorithm>

#include "base/error.h"
#include "graph/ops/define.h"
#include "graph/shape.h"

namespace braze::graph {
namespace {

using Steps = std::vector<std::int64_t>;

template <bool widens>
Value convolution(Value x, Value weights, const Steps& strides, const Steps& dilations,
                  const Shape& before, const Shape& space, std::int64_t groups, bool transposed) {
  return x.builder().convolution(x, weights, {strides, dilations, before, groups, transposed},
                                 space, widens);
}

Value numpy_matmul(Value a, Value b, bool widens) {
  Builder& builder = a.builder();
  const auto matches = [&] { return sym::equal(a.size(-1), b.size(b.rank() == 1 ? 0 : -2)); };
  builder.conditions().require({a.rank() == 0 || b.rank() == 0 ? 0 : matches(),
                                "matmul: cannot multiply {} by {}",
                                {a.shape(), b.shape()}});

  if (b.rank() <= 2) {
    Shape shape(a.shape().begin(), a.shape().end() - 1);
    const Value rows = builder.reshape(a, {sym::product(shape), a.size(-1)});
    if (b.rank() == 2) {
      shape.push_back(b.size(1));
    }
    return builder.reshape(
        builder.matmul(rows, b.rank() == 2 ? b : expand_dims(b, {1}), {}, widens), shape);
  }

  const int rank = std::max(a.rank(), b.rank());
  const Value product = builder.matmul(builder.reshape(a, with_rank(a.shape(), rank)),
                                       builder.reshape(b, with_rank(b.shape(), rank)), {}, widens);
  return a.rank() == 1 ? squeeze(product, {-2}) : product;
}

/// With any flag, it is the primitive, whose operands have one rank.
Value matmul_in_layout(Value a, Value b, bool a_transposed, bool b_transposed, bool allows_int8) {
  return a_transposed || b_transposed || allows_int8
             ? a.builder().matmul(a, b, {a_transposed, b_transposed, allows_int8})
             : matmul(a, b);
}

Value widening_matmul(Value a, Value b, bool a_transposed, bool b_transposed) {
  return a_transposed || b_transposed
             ? a.builder().matmul(a, b, {a_transposed, b_transposed}, /*widens=*/true)
             : numpy_matmul(a, b, /*widens=*/true);
}

/// The parts are the codes, the scales and perhaps the zero points.
Value dequantize(const std::vector<Value>& parts, std::int64_t bits, std::int64_t block,
                 const sym::Expr& width, const std::vector<double>& levels) {
  if (parts.size() != 2 && parts.size() != 3) {
    fail_argument("dequantize takes codes, scales and perhaps zero points, not {} tensors",
                  parts.size());
  }
  const Dequantize format{static_cast<int>(std::clamp<std::int64_t>(bits, INT32_MIN, INT32_MAX)),
                          block,
                          {levels.begin(), levels.end()}};
  return parts[0].builder().dequantize(format, parts[0], parts[1],
                                       parts.size() == 3 ? std::optional(parts[2]) : std::nullopt,
                                       width);
}

}  // namespace

Value matmul(Value a, Value b) {
  return numpy_matmul(a, b, /*widens=*/false);
}

Ops contraction_ops() {
  const std::vector<Parameter> window = {"x",      "weights", "strides",     "dilations",
                                         "before", "space",   {"groups", 1}, {"transposed", false}};
  return {
      define("convolution", window, convolution<false>),
      define("dequantize", {"parts", "bits", "block", "width", {"levels", std::vector<double>()}},
             dequantize),
      define("matmul",
             {"a", "b", {"a_transposed", false}, {"b_transposed", false}, {"allows_int8", false}},
             matmul_in_layout),
      define("widening_convolution", window, convolution<true>),
      define("widening_matmul", {"a", "b", {"a_transposed", false}, {"b_transposed", false}},
             widening_matmul),
  };
}

}  // namespace braze::graph
