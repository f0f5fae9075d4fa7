// The two orders in which a tile can take in the lines of x.
#pragma once

#include "schedule/window/tile.h"

namespace braze::schedule {

/// Computes and finishes the tile at this place along each axis but the last. If the tiling has a
/// height, the place is the number of a strip, down which the tile slides.
void sweep(WindowTile& tile, std::span<const Expr> leading);

/// How many tiles a line is under.
int open_tiles(const Phases& rows);

}  // namespace braze::schedule
