// How the scales or the zero points of packed weights reach the threads that decode them.
#pragma once

#include "schedule/tile/main_loop.h"

namespace braze::schedule {

/// For a tile of transposed sums, in which a thread's rows are some of the weights'.
///
/// They pass through the pipeline where a step is too short to hide a load. Otherwise, or if their
/// rows are no view's, each thread loads its own, a step ahead.
class BlockParameters {
 public:
  /// Before the pipeline.
  BlockParameters(KernelBuilder& builder, const Contraction& contraction,
                  const MatrixTiling& tiling, const TileOrigin& origin, loops::BufferId source);

  /// The shared memory that they take in each stage.
  static int stage_bytes(const Contraction& contraction, const MatrixTiling& tiling,
                         loops::BufferId source);

  /// In the pipeline's two parts, for the step that starts at `k`.
  void load(const Expr& k);
  void take(const Expr& k);

  /// The scalar for one of the thread's rows, so far into the step that was taken.
  Value at(int slot, int depth) const { return values_[slot * spans_ + depth / span_]; }

 private:
  Expr row_of(int slot) const { return tiling_.sums.row_of(loops::thread_index(), slot); }
  void fetch(const Expr& k);

  KernelBuilder& builder_;
  const Contraction& contraction_;
  const Quantized& format_;
  const MatrixTiling& tiling_;
  const TileOrigin& origin_;
  const loops::BufferId source_;
  const DType type_;
  /// Of their tile, or 0 if they have none.
  const int line_;
  /// A stretch of k that lies in one block and in one step, and how many a step has.
  const int span_;
  const int spans_;
  /// Of each load.
  const int lanes_;

  /// The tile, or the registers.
  loops::BufferId held_ = 0;
  std::vector<Value> values_;
};

}  // namespace braze::schedule
