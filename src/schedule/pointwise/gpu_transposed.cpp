// Transposes. A block reads a tile of the table down its rows, and computes it along them.
#include <algorithm>
#include <deque>

#include "base/dtype.h"
#include "schedule/gpu/walk.h"
#include "schedule/pointwise/gpu_kernels.h"

namespace braze::schedule {
namespace {

/// A thread's positions in the tile, for lanes that run one way.
struct Visits {
  struct Spot {
    Expr row;
    Expr column;
  };

  /// A site refers to its row, which therefore must not move.
  std::deque<Site> rows;
  std::vector<Site> sites;
  std::vector<Spot> spots;
};

void plan_visits(Visits& visits, Scope& scope, const Tiling& tiling, int side, bool down) {
  const Table& table = scope.table;
  const int lanes = tiling.lanes.count;
  const Expr tiles = ceil_div(table.columns, side);
  const Expr thread = loops::thread_index();

  for (int done = 0; done < side; done += tiling.threads * lanes / side) {
    const Expr along = thread % (side / lanes) * lanes;
    const Expr across = done + thread / (side / lanes);
    visits.spots.push_back({down ? along : across, down ? across : along});

    const Expr row = loops::block_index() / tiles * side + visits.spots.back().row;
    const Expr column = loops::block_index() % tiles * side + visits.spots.back().column;
    visits.rows.emplace_back(scope,
                             Position{row, less(row, table.rows), {row_index(), down ? lanes : 1}});
    visits.sites.emplace_back(visits.rows.back(),
                              Position{column, less(column, table.columns), tiling.lanes});
  }
}

/// Whether it does so within an axis, of whatever size.
bool steps_by(int size, const Expr& along, const Expr& offset) {
  const std::optional<Lanes::Step> step = Lanes{along, 2}.step_of(offset);
  return step && step->size == size;
}

}  // namespace

std::vector<TermId> reads_down_rows(const Table& table) {
  std::vector<TermId> reads;
  for (TermId id = 0; id < table.formula.terms.size(); ++id) {
    const auto* read = table.formula[id].as<Read>();
    if (read != nullptr && table.formula[id].operands.empty() &&
        steps_by(1, row_index(), read->offset) && !steps_by(1, column_index(), read->offset) &&
        !steps_by(0, column_index(), read->offset)) {
      reads.push_back(id);
    }
  }
  return reads;
}

Kernels transposed_tiles(const Table& table, const Tiling& tiling, int side) {
  const Expr blocks = ceil_div(table.rows, side) * ceil_div(table.columns, side);
  Scope scope(table, start_kernel(table, tiling, "transpose", blocks));
  KernelBuilder& builder = scope.builder;
  const std::vector<TermId> transposed_reads = reads_down_rows(table);
  const Pass& pass = table.passes[0];
  const int lanes = tiling.lanes.count;

  Visits down;
  Visits along;
  plan_visits(down, scope, tiling, side, true);
  plan_visits(along, scope, tiling, side, false);

  // All loads come first, so that they overlap.
  for (const TermId id : pass.terms) {
    const bool is_transposed = std::ranges::count(transposed_reads, id) != 0;
    if (is_transposed || (is_streamed(table, id) && table.formula[id].operands.empty())) {
      std::ranges::for_each((is_transposed ? down : along).sites, [&](Site& site) { site[id]; });
    }
  }

  // The padding after each vector's columns puts the threads that read them in different banks.
  const auto slot = [&](DType type, const Visits::Spot& spot, int lane) {
    const int gap = std::max(lanes, 4 / static_cast<int>(size_of(type)));
    return (spot.column + lane) * side + spot.column / lanes * gap + spot.row;
  };
  std::vector<loops::BufferId> tiles;
  for (const TermId id : transposed_reads) {
    const DType type = table.formula[id].type;
    tiles.push_back(builder.allocate("tile", loops::Space::shared, type, slot(type, {0, side}, 0)));
    for (std::size_t i = 0; i < down.sites.size(); ++i) {
      builder.store({tiles.back(), slot(type, down.spots[i], 0)},
                    builder.widen(down.sites[i][id], lanes));
    }
  }
  builder.barrier();

  for (std::size_t i = 0; i < along.sites.size(); ++i) {
    for (std::size_t t = 0; t < transposed_reads.size(); ++t) {
      std::vector<Value> values;
      values.reserve(lanes);
      for (int lane = 0; lane < lanes; ++lane) {
        values.push_back(builder.load(
            {tiles[t], slot(table.formula[transposed_reads[t]].type, along.spots[i], lane)}));
      }
      along.sites[i].define(transposed_reads[t], builder.pack(values));
    }
    for (const Write& write : pass.writes) {
      along.sites[i].write(write);
    }
  }
  return {{std::move(builder).finish()}};
}

}  // namespace braze::schedule
