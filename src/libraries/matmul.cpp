#include "libraries/matmul.h"

#include "base/dtype.h"

namespace braze::libraries {
namespace {

using device::Library;
using Multiply = std::function<void(const Matmul&, device::Stream&)>;

class MatmulCall final : public Library::Call {
 public:
  MatmulCall(const Matmul& matmul, Multiply multiply)
      : matmul_(matmul), multiply_(std::move(multiply)) {}

  void run(device::Stream& stream, const Library::Operands& operands) const override {
    if (matmul_.k == 0) {
      stream.zero(operands.result, matmul_.batch * matmul_.m * matmul_.n * size_of(matmul_.type));
      return;
    }

    Matmul matmul = matmul_;
    matmul.a = operands.first;
    matmul.b = operands.second;
    matmul.c = operands.result;
    matmul.bias = operands.bias;
    multiply_(matmul, stream);
  }

 private:
  const Matmul matmul_;
  const Multiply multiply_;
};

/// With no operands yet.
Matmul matmul_of(const Library::Operation& operation) {
  const auto& sizes = std::get<MatmulSizes<std::int64_t>>(operation.sizes);
  return {.type = operation.type,
          .batch = sizes.batch,
          .m = sizes.m,
          .n = sizes.n,
          .k = sizes.k,
          .a_transposed = sizes.a_transposed,
          .b_transposed = sizes.b_transposed};
}

}  // namespace

std::shared_ptr<const Library::Call> matmul_call(const Library::Operation& operation,
                                                 Multiply multiply) {
  return std::make_shared<MatmulCall>(matmul_of(operation), std::move(multiply));
}

}  // namespace braze::libraries
