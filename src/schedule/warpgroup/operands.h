// A contraction's operands as warpgroups multiply them. Most are the stored ones. Of f32, a kernel
// first splits one into scratch memory, as tile/tf32.h describes, and the main loop sees its heads
// in its place, and two more buffers.
#pragma once

#include "schedule/formula/anchored.h"
#include "schedule/tile/contraction.h"
#include "schedule/variant.h"

namespace braze::schedule {

class TileOperands {
 public:
  /// It refers to both. With transposed sums it is a that is split, which must be a matmul's.
  TileOperands(const Anchored& group, const Contraction& given, bool is_transposed)
      : group_(group), given_(given), splits_(given.a.type == f32), is_a_(is_transposed) {}

  Anchored group() const;
  Contraction contraction() const;
  /// The condition on sizes under which they can be made, and there is enough work to pay for that.
  Expr needs() const;

  /// Puts what makes them before the kernels of the main loop.
  std::function<Kernels()> prepared(const Expr& condition, std::function<Kernels()> build) const;

 private:
  const Anchored& group_;
  const Contraction& given_;
  bool splits_;
  bool is_a_;
};

}  // namespace braze::schedule
