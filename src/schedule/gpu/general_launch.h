// The general variants on a GPU. Each serves any call while a better one compiles, so it must not
// be much slower at any size, and the first call waits for it, so it must be one small kernel. What
// other variants have in their tiling, these take as arguments.
#pragma once

#include "schedule/gpu/offers.h"

namespace braze::schedule {

/// One kernel whose teams and pieces the host chooses for each call. Short rows share a block, and
/// long ones are split among blocks. Those meet in scratch memory, so the kernel is then launched
/// once for each *phase*, and otherwise only for the last.
class GeneralLaunch {
 public:
  /// Teams interleave if the tiling's lanes run along the rows.
  GeneralLaunch(Table table, const Tiling& tiling) : table(std::move(table)), tiling_(tiling) {}

  /// A size that the host computes, and of which the kernel's passes know only the sign. They would
  /// otherwise try every proof about its definition.
  Expr argument(const Expr& value, std::int64_t least = 0);

  /// Chooses the teams and the pieces, for rows of which a thread would take so many steps.
  void divide(const Expr& steps, int last_phase, const device::Target& target);
  /// The pieces for which scratch memory is needed, as the host has them.
  const Expr& stored_pieces() const { return stored_pieces_; }

  /// `body` is called with the thread's row and piece. Where `takes_pieces` does not hold, there is
  /// only the first piece.
  using Body = std::function<void(Scope&, Site& row, const Expr& piece)>;
  Kernels build(const std::string& name, const Expr& takes_pieces, const Body& body) &&;

  Table table;
  /// It has only the scratch buffers.
  Kernels kernels;
  VariableTeam team;
  Expr pieces;
  Expr phase;

 private:
  bool interleaves() const { return tiling_.lanes.along == row_index(); }

  const Tiling& tiling_;
  sym::Substitution arguments_;
  /// The rows of a block.
  Expr teams_;
  Expr tiles_;
  Expr stored_pieces_;
  int last_phase_ = 0;
  std::int64_t most_blocks_ = 0;
};

/// Where a general variant starts. `along` is the index that changes from thread to thread.
Tiling general_tiling(const Expr& along, int unroll, const device::Target& target);

}  // namespace braze::schedule
