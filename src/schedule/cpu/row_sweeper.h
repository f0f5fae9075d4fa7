// The loops along one row: wide steps of several vectors, and single masked vectors for the rest.
#pragma once

#include "schedule/cpu/kernels.h"
#include "schedule/lower/passes.h"

namespace braze::schedule::cpu {

class RowSweeper {
 public:
  RowSweeper(Scope& scope, const Nest& nest, const Style& style);

  /// What a schedule adds at each site, before the pass computes anything there.
  using Hook = std::function<void(Site&)>;

  /// Makes the pass over these columns of every segment, and gives a scalar partial result for each
  /// of its reductions. In a table that is not regular, the columns must start at a whole vector.
  std::vector<Partial> sweep(Site& row, const Pass& pass, const Range& columns,
                             const Hook& hook = {});

 private:
  struct Sweep;

  int step_of(const Pass& pass) const;
  void sweep_stretches(Sweep& sweep, const Range& columns);
  void sweep_parts(Sweep& sweep, const Range& columns);
  void sweep_stretch(Sweep& sweep, const Range& stretch);
  void sweep_steps(Sweep& sweep, const Range& steps, int step);
  void visit(Sweep& sweep, const Position& place, std::vector<Accumulator>& totals);

  Scope& scope_;
  KernelBuilder& builder_;
  const Nest& nest_;
  const Style& style_;
  bool is_regular_;
};

}  // namespace braze::schedule::cpu
