// What the formula reads for each column, and all of a tile's rows share: a padding mask, the words
// of dropout, or the statistics of the queries in the gradients of keys and values.
//
// A warpgroup that waited for those would leave its tensor cores idle. So where views are loaded,
// each thread of a warp loads a few while the tile multiplies, and they pass through shared memory.
#pragma once

#include "base/rounding.h"
#include "schedule/attention/gpu_tiling.h"

namespace braze::schedule::attention {

class ColumnReads {
 public:
  ColumnReads(const Problem& problem, const Tiling& tiling);

  std::int64_t shared_bytes() const;
  void allocate(KernelBuilder& builder);

  /// Starts the loads for the tile that begins at this column, unless its formula needs none.
  void load(KernelBuilder& builder, Site& row, const Expr& left, const Expr& is_plain);
  /// Waits for them.
  void share(KernelBuilder& builder) const;

  /// Tells the run of scores that starts at this slot of the thread's what has been shared.
  void define(KernelBuilder& builder, Site& run, int slot) const;
  const std::vector<TermId>& terms() const { return terms_; }

 private:
  struct Staged {
    TermId term;
    DType type;
    loops::BufferId own = -1;
    loops::BufferId shared = -1;
  };

  int turns() const { return ceil_div(tiling_.columns(), tiling_.scores.warp_threads()); }
  Expr column_in(int turn) const;
  Expr start_of_warp() const;

  const Problem& problem_;
  const Tiling& tiling_;
  std::vector<TermId> terms_;
  std::vector<Staged> staged_;
  /// Whether a tile whose masks are all open reads them too.
  bool is_always_needed_ = false;
  Expr is_needed_;
};

}  // namespace braze::schedule::attention
