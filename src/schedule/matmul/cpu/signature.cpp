#include "schedule/matmul/cpu/signature.h"

#include "base/format.h"

namespace braze::schedule::cpu::matmul {

Expr Signature::size(const Expr& value, sym::Interval range, std::int64_t divisor) {
  Expr symbol = sym::symbol(braze::format("given{}", values_.size()), range, divisor);
  values_[symbol] = value;
  kernel_.sizes.push_back({symbol, symbol});
  return symbol;
}

Expr Signature::multiple(const Expr& value, std::int64_t divisor) {
  return size(value, sym::non_negative, divisible(value, divisor) == 1 ? divisor : 1);
}

loops::BufferId Signature::scratch(DType type, const Expr& count) {
  const auto id = static_cast<loops::BufferId>(kernel_.buffers.size());
  kernel_.buffers.push_back({braze::format("b{}", id), loops::Space::global, type});
  scratch_.push_back({type, count});
  return id;
}

Kernels Signature::write(const std::string& name, const Expr& blocks,
                         const std::function<void(loops::KernelBuilder&)>& body) {
  kernel_.name = name;
  kernel_.blocks = size(blocks);
  loops::KernelBuilder builder(kernel_);
  body(builder);

  loops::Kernel kernel = std::move(builder).finish();
  kernel.sizes = kernel_.sizes;
  return {.kernels = {std::move(kernel)}, .scratch = scratch_, .arguments = {values_}};
}

}  // namespace braze::schedule::cpu::matmul
