#include "schedule/attention/gpu_item.h"

#include <algorithm>

#include "schedule/lower/team.h"

namespace braze::schedule::attention {
namespace {

/// The share of the cache that the columns of the matrices in progress may take. Each half of an
/// H100's cache keeps its own copy of what it reads.
constexpr int cache_share = 3;

/// With no more tiles of rows in a matrix, and no fewer items for each block, the work evens out by
/// itself. Neighbouring blocks then take the tiles of one matrix, which is up to a tenth quicker.
constexpr int few_tiles = 16;
constexpr int many_rounds = 4;

/// A matrix and one of its tiles of rows.
using Place = std::pair<Expr, Expr>;

/// Where rows differ in their work, a *section* of matrices whose columns fit in the cache goes by
/// with the longest rows of all first, the one before it the other way round, and so on. Blocks
/// that take items back and forth along such a line get nearly equal work, if a section lasts them
/// there and back.
Place place_by_work(KernelBuilder& builder, const Problem& problem, const RowTiles& rows,
                    int blocks, const Expr& number) {
  const graph::AttentionLayout& layout = problem.layout;
  const std::int64_t column_bytes = (layout.products[0].columns.size + layout.values[0].size) *
                                    static_cast<std::int64_t>(size_of(problem.type));
  const Expr fitting = problem.target.cache_bytes / cache_share / column_bytes /
                       max(layout.columns, 1) * (problem.sharing_heads / rows.group);
  const Expr length = max(min(max(fitting, 2 * blocks / max(rows.tiles, 1)), rows.matrices), 1);

  const Expr section = builder.name(number / (length * rows.tiles), sym::non_negative);
  const Expr within = builder.name(number % (length * rows.tiles), sym::non_negative);
  const Expr count = builder.name(min(rows.matrices - section * length, length), {1, INT32_MAX});
  const Expr tile = builder.name(within / count, sym::non_negative);

  const bool grows = mentions(problem.scores.visibility.possible.end, row_index()) ||
                     !mentions(problem.scores.visibility.possible.begin, row_index());
  const Expr sections_after = (rows.matrices - 1) / length - section;
  return {section * length + within % count,
          select(equal(sections_after % 2, grows ? 0 : 1), rows.tiles - 1 - tile, tile)};
}

}  // namespace

Item::Item(Scope& scope, const Problem& problem, const Tiling& tiling, const Survey* survey,
           const Expr& number)
    : problem(problem), tiling(tiling), row_tiles(problem, tiling), piece(number % tiling.pieces) {
  KernelBuilder& builder = scope.builder;
  // No proof finds this range, so these names stay, and keep every index that uses them small.
  const auto name = [&](const Expr& index) {
    return builder.name(index, {0, tiling.index_type == i32 ? INT32_MAX : INT64_MAX / 2});
  };

  const ColumnRange& possible = problem.scores.visibility.possible;
  const bool is_uneven = mentions(possible.begin + possible.end, row_index()) || survey != nullptr;
  const Expr whole = number / tiling.pieces;
  Expr matrix = whole / row_tiles.tiles;
  Expr tile = row_tiles.tiles - 1 - whole % row_tiles.tiles;
  if (is_uneven && tiling.loads_views && !tiling.packs_heads) {
    const Place even = place_by_work(builder, problem, row_tiles, tiling.most_blocks, whole);
    const Expr stays = both(sym::less_equal(row_tiles.tiles, few_tiles),
                            sym::less_equal(many_rounds * tiling.most_blocks, row_tiles.count()));
    matrix = select(stays, matrix, even.first);
    tile = select(stays, tile, even.second);
  }
  const Expr named = name(matrix);
  batch = name(named / row_tiles.heads);
  first_head = name(named % row_tiles.heads) * row_tiles.group;
  top = name(tile) * tiling.rows();

  scores.emplace(scope, problem, batch);
  const Expr first = row_at(0).row;
  const Expr last = row_at(tiling.rows() - 1).row;
  visibility = {scores->possible(first, last), scores->certain(first, last)};
  if (survey != nullptr) {
    const Survey::Findings found =
        survey->read(builder, {*scores, batch, first_head, first, last}, visibility);
    visibility = found.visibility;
    left_out = found.left_out;
  }

  first_tile = name(visibility.possible.begin / tiling.columns());
  tiles = name(max(ceil_div(visibility.possible.end, tiling.columns()) - first_tile, 0));
  if (tiling.pieces != 1) {
    const Expr share = name(ceil_div(tiles, tiling.pieces));
    first_tile = name(first_tile + piece * share);
    tiles = name(max(min(tiles - piece * share, share), 0));
  }
}

Item::Row Item::row_at(const Expr& in_tile) const {
  const Expr packed = min(top + in_tile, max(row_tiles.rows - 1, 0));
  return {first_head + packed % row_tiles.group, packed / row_tiles.group,
          less(top + in_tile, row_tiles.rows)};
}

Expr Item::position_of(const Row& row) const {
  return (batch * problem.layout.heads + row.head) * problem.layout.rows + row.row;
}

void for_each_vector(const loops::FragmentLayout& layout,
                     const std::function<void(int slot, int lanes)>& visit) {
  const int slots = layout.columns.slots();
  const int lanes = slots & -slots;
  for (int slot = 0; slot < slots; slot += lanes) {
    visit(slot, lanes);
  }
}

std::vector<Value> across_rows(KernelBuilder& builder, const Item& item, Reducer reducer,
                               const std::vector<Value>& own) {
  std::vector<Partial> partials;
  for (const Value& value : own) {
    partials.push_back({reducer, {value}});
  }
  Team{item.tiling.scores.columns.threads}.merge(builder, item.problem.target, partials, true);

  std::vector<Value> merged;
  for (const Partial& partial : partials) {
    merged.push_back(partial.state[0]);
  }
  return merged;
}

}  // namespace braze::schedule::attention
