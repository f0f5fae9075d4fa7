// How a GPU's blocks share out attention. An *item* of work is a tile of rows, with the columns
// that those see or a piece of them.
#pragma once

#include "schedule/attention/problem.h"

namespace braze::schedule::attention {

struct Tiling {
  /// Of a tile of scores. A warp has whole rows.
  loops::FragmentLayout scores;
  /// If so, tiles keep their type and are swizzled. Otherwise they are widened.
  bool uses_tensor_cores = false;
  /// If not 1, each f32 is multiplied as so many parts.
  int parts = 1;
  /// Of the pipelines over the tiles of columns, and over the items.
  int stages = 2;
  int row_stages = 1;

  /// Whether 16 bytes move at once, and whether that is by views, which tensor maps may serve.
  bool is_aligned = false;
  bool loads_views = false;
  /// Otherwise, so many elements of a matrix do.
  int narrow_lanes = 1;
  /// Whether a tile's values are added a step later, so that they multiply under the next softmax.
  bool overlaps = false;
  /// Whether a tile is first tried with the row maxes of those before it. It needs the overlap.
  bool speculates = false;
  /// As in loops::Kernel.
  bool staggers = false;
  /// Whether the heads that share their columns are rows of one tile. With views, each has one row.
  bool packs_heads = false;
  /// Whether a kernel of its own first finds the columns that the masks show.
  bool surveys = false;
  /// The pieces into which a row's columns are cut. Unless it is 1, a second kernel merges them.
  Expr pieces = 1;

  /// If not 0, there are no more blocks than this, and each takes many items.
  int most_blocks = 0;
  int resident_blocks = 0;
  DType index_type = i32;
  Expr condition = 1;

  /// Views are of the parts that a kernel ahead has stored. What is copied is split afterwards.
  bool splits_tiles() const { return parts > 1 && !loads_views; }
  int rows() const { return scores.rows.extent(); }
  int columns() const { return scores.columns.extent(); }
};

/// How the rows fall into tiles.
struct RowTiles {
  RowTiles(const Problem& problem, const Tiling& tiling)
      : group(tiling.packs_heads ? problem.sharing_heads : 1),
        rows(problem.layout.rows * group),
        heads(problem.layout.heads / group),
        matrices(problem.layout.batch * heads),
        tiles(ceil_div(rows, tiling.rows())) {}

  /// So many heads count as one, with all of their rows, of which the heads' are neighbours.
  std::int64_t group;
  Expr rows;
  Expr heads;
  Expr matrices;
  /// In each matrix.
  Expr tiles;

  Expr count() const { return matrices * tiles; }
};

std::int64_t shared_bytes(const Problem& problem, const Tiling& tiling);

Kernels gpu_kernels(const Problem& problem, const Tiling& tiling);

}  // namespace braze::schedule::attention
