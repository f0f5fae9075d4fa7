// An anchor's stored operands as views, from which whole tiles are loaded.
#pragma once

#include "schedule/formula/anchored.h"
#include "schedule/tile/contraction.h"

namespace braze::schedule {

struct OperandViews {
  Contraction::Boxes boxes;
  /// How much of k each of their steps takes.
  int depth;
  /// On the sizes, for aligned buffers. It is 0 if no views serve the anchor.
  Expr condition;
};

/// A step takes `line_bytes` of each line along k, or less where the lines are short.
OperandViews views_of(const Anchored& group, int line_bytes);

}  // namespace braze::schedule
