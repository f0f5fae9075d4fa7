// The variants of a group with a scatter.
#pragma once

#include "schedule/cpu/offers.h"
#include "schedule/gpu/offers.h"

namespace braze::schedule {

void write_update(Scope& scope, Site& site, bool atomically);
/// Those of the row that the traversal visits.
void write_updates(Scope& scope, Site& row, const Traversal& traversal, bool atomically);

void offer_scatters(Offers& offers, const Formula& dense, const Formula& strided);

namespace cpu {

void offer_slice_scatters(Offers& offers);

}  // namespace cpu

}  // namespace braze::schedule
