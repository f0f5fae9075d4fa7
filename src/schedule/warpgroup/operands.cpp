#include "schedule/warpgroup/operands.h"

#include "schedule/tile/tf32.h"

namespace braze::schedule {
namespace {

/// Below these, cuBLASLt does as well on an H100. Each matrix of a batch has its own operand to
/// split.
constexpr int least_depth = 64;
constexpr int least_columns = 32;
constexpr int least_products = 1 << 22;

}  // namespace

Anchored TileOperands::group() const {
  Anchored group = group_;
  if (splits_) {
    group.operands[is_a_ ? 0 : 1] = static_cast<int>(group.buffers.size());
    group.buffers.insert(group.buffers.end(), 2, f32);
    if (auto* matmul = std::get_if<MatmulSizes<Expr>>(&group.anchor)) {
      matmul->a_transposed &= !is_a_;
      matmul->b_transposed |= !is_a_;
    }
  }
  return group;
}

Contraction TileOperands::contraction() const {
  Contraction contraction = given_;
  if (splits_) {
    for (const char* name : {"heads", "tails"}) {
      contraction.kernel.buffers.push_back({name, loops::Space::global, f32});
    }
    (is_a_ ? contraction.a : contraction.b).runs_along_k = true;
  }
  return contraction;
}

Expr TileOperands::needs() const {
  if (!splits_) {
    return 1;
  }
  return sym::all_of({divisible(given_.k, 4), less_equal(least_depth, given_.k),
                      less_equal(least_columns, given_.n),
                      less_equal(least_products, given_.m * given_.n * given_.k)});
}

std::function<Kernels()> TileOperands::prepared(const Expr& condition,
                                                std::function<Kernels()> build) const {
  if (!splits_) {
    return build;
  }
  loops::Kernel splitter = contraction().kernel;
  splitter.name = "split_tf32";
  splitter.condition = condition;
  splitter.index_type = i32;
  return [=, given = given_, is_a = is_a_] {
    Kernels kernels = build();
    kernels.kernels.insert(kernels.kernels.begin(), split_operand(given, is_a, splitter));
    kernels.scratch.insert(kernels.scratch.begin(), 2,
                           {f32, given.batch * (is_a ? given.m : given.n) * given.k});
    return kernels;
  };
}

}  // namespace braze::schedule
