#include "schedule/warpgroup/tf32.h"

#include "schedule/tile/tf32.h"

namespace braze::schedule {
namespace {

/// Below these, cuBLASLt does as well on an H100. Each matrix of a batch has its own operand to
/// split.
constexpr int least_depth = 64;
constexpr int least_columns = 32;
constexpr int least_products = 1 << 22;

}  // namespace

Expr suits_splitting(const Contraction& contraction) {
  return sym::all_of({divisible(contraction.k, 4), less_equal(least_depth, contraction.k),
                      less_equal(least_columns, contraction.n),
                      less_equal(least_products, contraction.m * contraction.n * contraction.k)});
}

Anchored with_split_operand(Anchored group, bool is_a) {
  group.operands[is_a ? 0 : 1] = static_cast<int>(group.buffers.size());
  group.buffers.insert(group.buffers.end(), 2, f32);
  if (auto* matmul = std::get_if<MatmulSizes<Expr>>(&group.anchor)) {
    matmul->a_transposed &= !is_a;
    matmul->b_transposed |= !is_a;
  }
  return group;
}

Contraction with_split_operand(Contraction contraction, bool is_a) {
  for (const char* name : {"heads", "tails"}) {
    contraction.kernel.buffers.push_back({name, loops::Space::global, f32});
  }
  (is_a ? contraction.a : contraction.b).runs_along_k = true;
  return contraction;
}

Kernels after_splitting(const Contraction& given, bool is_a, const Expr& condition,
                        Kernels kernels) {
  loops::Kernel splitter = with_split_operand(given, is_a).kernel;
  splitter.name = "split_tf32";
  splitter.condition = condition;
  splitter.index_type = i32;
  kernels.kernels.insert(kernels.kernels.begin(), split_operand(given, is_a, std::move(splitter)));
  kernels.scratch.insert(kernels.scratch.begin(), 2,
                         {f32, given.batch * (is_a ? given.m : given.n) * given.k});
  return kernels;
}

}  // namespace braze::schedule
