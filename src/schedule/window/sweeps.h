// The two orders in which a tile can take in the lines of x.
#pragma once

#include "schedule/window/tile.h"

namespace braze::schedule {

/// Goes through the lines under one tile of results, which have these places along all axes but the
/// last. It serves every window.
void gather_lines(WindowTile& tile, std::span<const Expr> leading);

/// For two axes and a constant number of weights, not transposed: goes down the lines under the
/// tiling's height of results, from this one on. Each line is loaded once, and added to all the
/// tiles that it is under. The weights stay in registers.
void slide_down(WindowTile& tile, const Expr& first);

/// How many tiles a line is under.
int open_tiles(const Phases& rows);

}  // namespace braze::schedule
