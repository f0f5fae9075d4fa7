// Takes work out of a loop that does not wait for the step before.
#pragma once

#include "graph/builder.h"

namespace braze::graph {

/// Where the body multiplies a scanned row by weights that all steps share, one matmul before the
/// loop does that for all rows, and the loop scans its result. The body is not open.
void hoist_matmuls(Loop& loop, RegionPointer& body, std::vector<Value>& operands);

}  // namespace braze::graph
