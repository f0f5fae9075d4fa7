// The variants of a group with a scan.
#pragma once

#include "schedule/cpu/offers.h"
#include "schedule/gpu/offers.h"

namespace braze::schedule {

void offer_scans(Offers& offers, const Formula& dense, const Formula& strided);
/// The last of those.
void offer_general_scan(Offers& offers, const Formula& strided);

namespace cpu {

void offer_scans(Offers& offers);

}  // namespace cpu

}  // namespace braze::schedule
