#pragma once

#include "schedule/formula/formula.h"

namespace braze::schedule {

/// Where every part of a concatenation reads the same element, as after `x[..., :2] *= 2`, reads it
/// once and with no condition. The parts then share what they make of it, too.
Formula with_shared_reads(Formula formula);

}  // namespace braze::schedule
