// Transposes. The reads that run down the rows are transposed in registers, a few vectors at a
// time, into a tile that stays in the cache; the tile's rows are then swept like any others.
#include "schedule/cpu/row_sweeper.h"
#include "schedule/pointwise/cpu_kernels.h"

namespace braze::schedule::cpu {
namespace {

/// Runs of 256 and 1024 bytes of f32. From 32 by 512 to 256 by 128, Zen 4 is about equally fast.
constexpr int tile_rows = 64;
constexpr int tile_columns = 256;
/// Rows a power of two apart would all fall on the same few sets of the cache.
constexpr int tile_pitch = tile_columns + 16;
/// A tile's rows are too short for the hardware's prefetcher.
constexpr int rows_ahead = 4;

struct Tile {
  Expr outer;
  Range rows;
  Range columns;
};

loops::BufferId fill_tile(Scope& scope, const Tile& tile, TermId id, int side) {
  KernelBuilder& builder = scope.builder;
  const loops::BufferId buffer = builder.allocate(
      "tile", loops::Space::local, scope.table.formula[id].type, tile_rows * tile_pitch);

  builder.loop(tile.columns.begin, tile.columns.end, side, [&](const Expr& left) {
    builder.loop(tile.rows.begin, tile.rows.end, side, [&](const Expr& top) {
      Site row(scope, {top, 1, lanes_along(row_index(), side), tile.rows.end - top});
      row.bind(outer_index(), tile.outer);

      // Past the edge, the last column is read again.
      std::vector<Value> vectors;
      for (int i = 0; i < side; ++i) {
        Site site(row, {min(left + i, tile.columns.end - 1)});
        vectors.push_back(builder.widen(site[id], side));
        prefetch(scope, site, id, {{column_index(), column_index() + side}});
      }

      Expr slot = (top - tile.rows.begin) * tile_pitch + left - tile.columns.begin;
      for (const Value& vector : transpose_tile(builder, std::move(vectors))) {
        builder.store({buffer, slot}, vector);
        slot = slot + tile_pitch;
      }
    });
  });
  return buffer;
}

}  // namespace

Kernels transposed(const Nest& nest, const Style& style,
                   const std::vector<TermId>& transposed_reads) {
  const Table& table = nest.table;
  const Expr down = max(ceil_div(table.rows, tile_rows), 1);
  const Expr across = max(ceil_div(table.columns, tile_columns), 1);
  const Expr tiles = nest.outers * down * across;
  Scope scope(table, start_kernel("transpose", nest, style, blocks_for(nest, style, tiles)));
  KernelBuilder& builder = scope.builder;

  const sym::Substitution below = {{row_index(), row_index() + rows_ahead}};
  const auto [first, last] = share_of(builder, tiles);
  builder.loop(first, last, 1, [&](const Expr& number) {
    const Expr top = builder.name(number / across % down * tile_rows);
    const Expr left = builder.name(number % across * tile_columns);
    const Tile tile{builder.name(number / across / down),
                    {top, builder.name(min(top + tile_rows, table.rows))},
                    {left, builder.name(min(left + tile_columns, table.columns))}};

    std::vector<loops::BufferId> buffers;
    for (const TermId id : transposed_reads) {
      buffers.push_back(fill_tile(scope, tile, id, style.lanes));
    }

    builder.loop(tile.rows.begin, tile.rows.end, 1, [&](const Expr& index) {
      Site row(scope, {index});
      row.bind(outer_index(), tile.outer);
      RowSweeper(scope, nest, style).sweep(row, table.passes[0], tile.columns, [&](Site& site) {
        const Expr slot = (index - top) * tile_pitch + site.place().index - left;
        for (std::size_t i = 0; i < transposed_reads.size(); ++i) {
          site.define(transposed_reads[i], builder.load({buffers[i], slot}, site.lanes()));
        }
        for (const TermId id : table.passes[0].terms) {
          if (is_stream(nest, id, column_index())) {
            prefetch(scope, site, id, below);
          }
        }
        for (const Write& write : table.passes[0].writes) {
          if (!style.streams) {
            prefetch(scope, site, write.buffer, substitute(write.offset, below));
          }
        }
      });
    });
  });
  return {{std::move(builder).finish()}};
}

}  // namespace braze::schedule::cpu
