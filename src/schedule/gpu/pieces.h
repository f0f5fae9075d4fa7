// Two-stage reductions: one kernel leaves a partial result for each piece of a row in scratch
// memory, and the next merges them.
#pragma once

#include <map>

#include "schedule/gpu/tiling.h"

namespace braze::schedule {

/// Adds a scratch buffer to the kernels and to the formula, and gives its index among the formula's
/// buffers.
int add_scratch(Kernels& kernels, Formula& formula, DType type, const Expr& count);

struct Pieces {
  /// Adds a scratch buffer for each part of each partial result of one of the table's passes.
  Pieces(Kernels& kernels, Table& table, const Expr& count, std::size_t pass = 0);

  /// Leaves one piece's partial results, where `leads` holds.
  void store(KernelBuilder& builder, const Table& table, const std::vector<Partial>& partials,
             const Expr& piece, const Position& row, const Expr& leads) const;

  /// The pieces of each row.
  Expr count;
  /// The scratch buffers, each [piece, row].
  std::vector<int> parts;
};

/// Whether the write needs only the first pass, so that the merging kernel makes it.
bool is_written_by_merge(const Table& table, const Write& write);

/// Merges each row's pieces in a fixed order. Then it makes the writes that it can, and stores the
/// `carried` terms in their buffers. `sweep` is the tiling of the kernel that made the pieces.
loops::Kernel merge_pieces(const Table& table, const Pieces& pieces, const Tiling& sweep,
                           const device::Target& target, const std::map<TermId, int>& carried = {});

}  // namespace braze::schedule
