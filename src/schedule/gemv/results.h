// The columns that a GEMV's block computes, and what becomes of their sums.
#pragma once

#include <deque>
#include <functional>

#include "schedule/gemv/gemv.h"
#include "schedule/lower/passes.h"

namespace braze::schedule {

/// A thread finishes each place of each of the block's rows, with the sums of all its parts.
class Results {
 public:
  /// Starts to load a bias.
  Results(KernelBuilder& builder, const Gemv& gemv, const GemvTiling& tiling);

  /// The matrix's column for one of the block's. It may lie outside.
  Expr column_at(const Expr& slot) const;
  /// Starts to load what else the consumers read, such as a residual or a rotation's angles.
  void read_inputs();
  /// `add_up` adds the sums for one of the block's results, which are numbered row by row.
  void finish(const std::function<void(const Expr& result, Accumulator&)>& add_up);

 private:
  /// One of the consumers' works, at the thread's place.
  struct WorkSite {
    WorkSite(KernelBuilder& builder, const Consumers::Work& work, const Expr& at_row,
             const Expr& place, const Expr& is_inside);

    const Expr exists;
    Scope scope;
    Site row;
    Site site;
  };

  Expr first_place() const;

  KernelBuilder& builder_;
  const Gemv& gemv_;
  const GemvTiling& tiling_;
  /// The thread's among the block's.
  const Expr own_row_;
  const Expr own_place_;
  const Expr exists_;
  /// For each part, if there are any.
  std::vector<Value> biases_;
  std::deque<WorkSite> works_;
};

}  // namespace braze::schedule
