// The general variant of a GPU's reductions and pointwise groups.
#pragma once

#include "schedule/gpu/offers.h"

namespace braze::schedule {

/// `along` is the index that changes from thread to thread.
void offer_general(Offers& offers, Table table, const Expr& along);

}  // namespace braze::schedule
