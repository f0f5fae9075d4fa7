// Vectors that are whole in memory, except where they straddle the end of an axis or an edge.
#pragma once

#include <span>

#include "schedule/lower/site.h"

namespace braze::schedule {

/// Gives the sites the reads and indices of the pass. Only those are written twice: for whole
/// vectors, and lane by lane in case a test at run time finds one of the sites broken.
void read_around_breaks(Scope& scope, Site& row, const Pass& pass, std::span<Site> sites);

}  // namespace braze::schedule
