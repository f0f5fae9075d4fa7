// The two ways to load a tile from a view: by its threads, or through a tensor map.
#pragma once

#include "loops/kernel_builder.h"

namespace braze::loops {

/// The loads of one tile.
using TileLoads = std::vector<const TileLoad*>;

/// For each tile that the pipeline fills from views.
std::vector<TileLoads> loads_of(const Pipeline& pipeline);

/// Writes a TileCopy that does the same.
void copy_from_views(KernelBuilder& builder, const TileLoads& loads);

/// How much of each line a map fills. That is all of it, unless every line comes from a window that
/// is shorter. A map takes a quarter longer to fill those up with zeros, so they are written once,
/// ahead.
int mapped_length(const TileLoads& loads, const Buffer& tile);

/// A map whose box is as much of one panel of the tile as lies in one piece, and no longer than
/// `length`.
TensorMap<Expr> map_of(const TileLoad& load, const Buffer& tile, int length);

struct MappedBox {
  /// In the tile.
  Expr place;
  std::vector<Expr> coordinates;
};

/// Those of that map that fill the tile.
std::vector<MappedBox> boxes_of(const TileLoad& load, const Buffer& tile);

}  // namespace braze::loops
