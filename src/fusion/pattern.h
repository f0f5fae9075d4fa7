#pragma once

#include <vector>

#include "graph/graph.h"

namespace braze::fusion {

/// Which elements of a shape go together when it shrinks to `small`, which has 1 for some sizes:
/// the extents of its runs of axes, kept and dropped in turn. Shapes that are reshapes of each
/// other have the same pattern if they fall into the same rows.
using Pattern = std::vector<sym::Expr>;

/// Empty if nothing is dropped.
Pattern pattern_of(const graph::Shape& shape, const graph::Shape& small);

/// Whether one reduces the rows of a matrix and the other its columns, which one kernel can do.
bool cross(const Pattern& a, const Pattern& b);

}  // namespace braze::fusion
