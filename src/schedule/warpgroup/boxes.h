// An anchor's stored operands as views, from which whole tiles are loaded.
#pragma once

#include "schedule/formula/chain.h"
#include "schedule/tile/contraction.h"

namespace braze::schedule {

struct OperandViews {
  Contraction::Boxes boxes;
  /// How much of k each of their steps takes.
  int depth;
  /// On the sizes, for aligned buffers. It is 0 if no views serve the anchor.
  Expr condition;
  /// Where taps slide: the results in a row of pixels. Rows of the contraction follow for the rest
  /// of the last one's window.
  Expr width = 0;
};

/// A step takes `line_bytes` of each line along k, or less where the lines are short. If it
/// `slides`, it takes all of a convolution's taps along the last axis, from one tile of pixels.
/// If there are strips, they stand for the first operand.
OperandViews views_of(const Anchored& group, std::span<const Strip> strips, int line_bytes,
                      bool slides);

/// The contraction with those boxes, and with the rows that they have.
Contraction with_views(Contraction contraction, const OperandViews& views);

}  // namespace braze::schedule
