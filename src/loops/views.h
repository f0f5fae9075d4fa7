// The two ways to load a tile from a view: by its threads, or through a tensor map.
#pragma once

#include "loops/kernel_builder.h"

namespace braze::loops {

/// Writes a TileCopy that does the same.
void copy_from_view(KernelBuilder& builder, const TileLoad& load);

/// A map whose box is one panel of the tile.
TensorMap<Expr> map_of(const View& view, const Buffer& tile);

/// Where such a box starts, for the tile's first panel.
std::vector<Expr> map_coordinates(const TileLoad& load);

}  // namespace braze::loops
