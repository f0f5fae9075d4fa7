#pragma once

#include "schedule/formula/formula.h"

namespace braze::schedule {

/// Where a row is divided by one number and then rounded, as in quantisation, the quotients come
/// from that number's reciprocal. They keep their bits, and take no branch.
Formula with_row_divisors_inverted(const Formula& formula);

}  // namespace braze::schedule
