// What a kernel takes. Sizes are arguments even where they are constant, so that a model's layers
// have few sources between them: LLVM's time is most of a first result.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "loops/kernel_builder.h"
#include "schedule/variant.h"

namespace braze::schedule::cpu::matmul {

class Signature {
 public:
  Signature(const std::vector<DType>& buffers, const std::vector<Expr>& sizes)
      : kernel_(kernel_taking("", buffers, sizes)) {}

  /// A symbol that stands for the value, which is all that the kernel knows of it.
  Expr size(const Expr& value, sym::Interval range = sym::non_negative, std::int64_t divisor = 1);
  /// For a value that is positive whenever the kernel has work to do.
  Expr count(const Expr& value) { return size(max(value, 1), {1, sym::no_upper_bound}); }
  /// The kernel knows whether the value is sure to be a multiple of the divisor.
  Expr multiple(const Expr& value, std::int64_t divisor);

  /// These two come before `write`.
  loops::BufferId scratch(DType type, const Expr& count);
  void retype(loops::BufferId buffer, DType type) { kernel_.buffers[buffer].element = type; }

  Kernels write(const std::string& name, const Expr& blocks,
                const std::function<void(loops::KernelBuilder&)>& body);

 private:
  loops::Kernel kernel_;
  std::vector<Kernels::Scratch> scratch_;
  sym::Substitution values_;
};

}  // namespace braze::schedule::cpu::matmul
