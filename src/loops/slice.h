#pragma once

#include "loops/ir.h"

namespace braze::loops {

/// A copy of the body with only its pipelines' loads, the loops and branches around those, and what
/// their indices are computed from. Its values have ids that the body does not use.
Block slice_loads(const Block& body);

}  // namespace braze::loops
