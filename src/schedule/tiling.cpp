#include "schedule/tiling.h"

#include <algorithm>
#include <map>

#include "schedule/walk.h"

namespace braze::schedule {
namespace {

/// Makes the traversal keep each costly term that more than one pass needs.
void keep_costly_terms(Scope& scope, Traversal& traversal) {
  struct Kept {
    loops::BufferId buffer;
    const Pass* source;
  };

  const Table& table = scope.table;
  std::map<TermId, const Pass*> first_use;
  std::map<TermId, Kept> kept;
  for (const Pass& pass : table.passes) {
    for (const TermId id : pass.terms) {
      const auto* apply = table.formula[id].as<Apply>();
      if (apply != nullptr && info(apply->op).costly && !first_use.try_emplace(id, &pass).second &&
          !kept.contains(id)) {
        const DType type = table.formula[id].type;
        kept[id] = {scope.builder.allocate("kept", loops::Space::local, type, table.columns),
                    first_use[id]};
      }
    }
  }

  traversal.sweep = [&scope, kept, sweep = traversal.sweep](const Pass& pass, const Visit& visit) {
    sweep(pass, [&](std::span<Site> sites) {
      for (Site& site : sites) {
        for (const auto& [id, where] : kept) {
          const Place& place = site.place();
          const loops::Access access{where.buffer, place.index, place.exists, place.count};
          if (where.source == &pass) {
            scope.builder.store(access, scope.builder.widen(site[id], site.lanes()));
          } else if (where.source < &pass) {
            site.define(id, scope.builder.load(access, site.lanes()));
          }
        }
      }
      visit(sites);
    });
  };
}

}  // namespace

Kernels whole_rows(const Table& table, const Tiling& tiling, const device::Target& target,
                   Kept kept) {
  Walk walk(table, tiling, target, tiling.lanes.along == row_index() ? "columns" : "rows");
  walk.for_each_row([&](Site& row, const Expr&) {
    Traversal traversal = walk.streaming(row, {});
    std::vector<Site> sites;
    if (kept == Kept::registers) {
      sites = walk.whole_row(row);
      traversal.sweep = [&](const Pass&, const Visit& visit) { visit(sites); };
    } else if (kept == Kept::costly_terms) {
      keep_costly_terms(walk.scope(), traversal);
    }
    compute_row(walk.scope(), row, traversal, equal(tiling.team.member(), 0));
  });
  return {{std::move(walk).finish()}};
}

Kernels row_pieces(const Table& table, const Tiling& tiling, const device::Target& target,
                   int steps) {
  const int length = tiling.step() * steps;
  const Expr pieces = ceil_div(table.columns, length * tiling.column_lanes());

  Walk walk(table, tiling, target, "pointwise", pieces);
  walk.for_each_row([&](Site& row, const Expr& piece) {
    compute_row(walk.scope(), row, walk.streaming(row, {piece, length}));
  });
  return {{std::move(walk).finish()}};
}

}  // namespace braze::schedule
