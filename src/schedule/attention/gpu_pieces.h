// Few rows leave most of a GPU idle, unless their columns are cut into *pieces*. Those are stored
// in the problem's first scratch buffer, row by row, and a second kernel merges them in order.
#pragma once

#include "schedule/attention/problem.h"

namespace braze::schedule::attention {

/// A piece of a row is its sums, its row max and its total.
std::int64_t piece_pitch(const Problem& problem);

void store_piece_state(KernelBuilder& builder, const Problem& problem, const Expr& start,
                       const Expr& condition, RowState state);

Kernels::Scratch pieces_scratch(const Problem& problem, const Expr& pieces);

/// It has 32-bit indices, which the condition must allow.
loops::Kernel merging_kernel(const Problem& problem, const Expr& pieces, const Expr& condition);

}  // namespace braze::schedule::attention
