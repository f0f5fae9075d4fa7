// The variants of a group with a scatter, for GPUs and CPUs alike.
#pragma once

#include "schedule/gpu/offers.h"

namespace braze::schedule {

/// Those of the row that the traversal visits.
void write_updates(Scope& scope, Site& row, const Traversal& traversal, bool atomically);

void offer_scatters(Offers& offers, const Formula& dense, const Formula& strided);

}  // namespace braze::schedule
