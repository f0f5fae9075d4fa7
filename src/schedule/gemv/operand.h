// A GEMV's first operand, in shared memory.
#pragma once

#include <vector>

#include "schedule/gemv/gemv.h"
#include "schedule/lower/passes.h"

namespace braze::schedule {

/// Each row is made by a team of the block's threads.
class StagedOperand {
 public:
  /// Starts to load the constants that a prologue reads, such as a norm's weights.
  StagedOperand(KernelBuilder& builder, const Gemv& gemv, const GemvTiling& tiling,
                const device::Target& target);

  /// Ends with a barrier. A row's first block also stores all that the prologue writes.
  void fill();
  /// The elements of one run of a row, as scalars of f32, or zeros if it does not exist.
  std::vector<Value> elements(int row, const Expr& run, const Expr& exists) const;

 private:
  /// The thread's vectors among those of one step, which starts with this one.
  std::vector<Position> positions(const Expr& first) const;
  void for_each_step(const std::function<void(const Expr& first)>& body);
  void for_each_step_of_sites(const Visit& visit);
  void copy();
  void compute();
  void keep(const Position& position, Value value);

  KernelBuilder& builder_;
  const Gemv& gemv_;
  const device::Target& target_;
  const Team team_;
  /// The team's row among the block's, and among all.
  const Expr own_row_;
  const Position row_position_;
  const Expr is_first_block_;
  /// Those in a row, those in a run, and those that a thread takes in one step.
  const int vectors_;
  const int pieces_;
  const int unroll_;
  const loops::BufferId buffer_;

  std::optional<Scope> scope_;
  std::optional<Site> row_;
  /// If one step covers the row, its sites, which keep their values from pass to pass.
  std::vector<Site> whole_row_;
};

}  // namespace braze::schedule
