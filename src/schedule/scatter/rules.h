// The variants of a group with a scatter.
#pragma once

#include "schedule/cpu/offers.h"
#include "schedule/gpu/offers.h"

namespace braze::schedule {

void write_update(Scope& scope, Site& site, bool atomically);
/// Stores what the formula writes, or its update if it is a scatter that replaces elements.
void write_or_update(Scope& scope, Site& site);
/// Those of the row that the traversal visits.
void write_updates(Scope& scope, Site& row, const Traversal& traversal, bool atomically);

void offer_scatters(Offers& offers, const Formula& dense, const Formula& strided);

namespace cpu {

void offer_slice_scatters(Offers& offers);

}  // namespace cpu

}  // namespace braze::schedule
