// The formulas of an anchored group, at the element that a kernel's own indices lead to.
#pragma once

#include "schedule/formula/anchored.h"
#include "symbolic/facts.h"

namespace braze::schedule {

/// Anchored::Part::dense or Anchored::Part::strided.
using PartLayout = Formula Anchored::Part::*;

/// The part's formula, with the group's buffers and no axes, at the element whose place in
/// row-major order is `position`. `inside` has the ranges of the indices in that.
Formula at_position(const Anchored::Part& part, PartLayout layout, const Expr& position,
                    const sym::Facts& inside);

struct PlacedEpilogue {
  Formula formula;
  /// The term through which it reads the anchor's result, which a kernel must define. It looks like
  /// a read at the position, so that a table knows which terms vary.
  TermId result;
};

/// For a group that has no epilogue, it stores the result.
PlacedEpilogue epilogue_at(const Anchored& group, PartLayout layout, const Expr& position,
                           const sym::Facts& inside);

}  // namespace braze::schedule
