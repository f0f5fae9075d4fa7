// Reductions in one GPU kernel, in which a team makes every pass over its row.
#include <algorithm>
#include <map>

#include "schedule/gpu/walk.h"
#include "schedule/reduce/gpu_kernels.h"

namespace braze::schedule {
namespace {

/// For each streamed read that several passes need, the first of those passes.
std::map<TermId, const Pass*> shared_streams(const Table& table) {
  std::map<TermId, const Pass*> first_use;
  std::map<TermId, const Pass*> shared;
  for (const Pass& pass : table.passes) {
    for (const TermId id : pass.terms) {
      if (is_streamed(table, id) && !first_use.try_emplace(id, &pass).second) {
        shared[id] = first_use[id];
      }
    }
  }
  return shared;
}

/// Makes the traversal keep those in shared memory, which has room for so many vectors of each. A
/// thread reads back only what it has written itself.
void keep_streams(Scope& scope, Traversal& traversal, const Expr& vectors, int lanes) {
  const std::map<TermId, const Pass*> terms = shared_streams(scope.table);
  std::map<TermId, loops::BufferId> buffers;
  for (const auto& [id, source] : terms) {
    buffers[id] = scope.builder.allocate("kept", loops::Space::shared, scope.table.formula[id].type,
                                         vectors * lanes);
  }

  traversal.sweep = [=, &scope, sweep = traversal.sweep](const Pass& pass, const Visit& visit) {
    const auto for_each_kept = [&](std::span<Site> sites, const auto& action) {
      for (Site& site : sites) {
        const Position& place = site.place();
        for (const auto& [id, source] : terms) {
          if (place.slot) {
            action(site, id, source,
                   loops::Access{buffers.at(id), *place.slot * lanes, place.exists, place.count});
          }
        }
      }
    };

    sweep(pass, [&](std::span<Site> sites) {
      for_each_kept(sites, [&](Site& site, TermId id, const Pass* source, const auto& access) {
        if (source < &pass) {
          site.define(id, scope.builder.load(access, site.lanes()));
        } else if (source == &pass) {
          site[id];
        }
      });
      for_each_kept(sites, [&](Site& site, TermId id, const Pass* source, const auto& access) {
        if (source == &pass) {
          scope.builder.store(access, scope.builder.widen(site[id], site.lanes()));
        }
      });
      visit(sites);
    });
  };
}

/// The part of a row that is not kept is read last in the first pass and first in the others, while
/// it is in the cache.
void add_rest(const Table& table, Traversal& traversal, const Traversal& rest) {
  traversal.sweep = [&table, kept = traversal.sweep, rest = rest.sweep](const Pass& pass,
                                                                        const Visit& visit) {
    const bool is_first = &pass == table.passes.data();
    (is_first ? kept : rest)(pass, visit);
    (is_first ? rest : kept)(pass, visit);
  };
}

/// Starts the loads that the row makes once, so that they have arrived when a pass is over.
void read_for_row(const Table& table, Site& row) {
  for (TermId id = 0; id < table.formula.terms.size() && row.lanes() == 1; ++id) {
    if (table.formula[id].as<Read>() != nullptr && !table.varies[id] &&
        table.formula[id].operands.empty()) {
      row[id];
    }
  }
}

/// Gathers, whose addresses were themselves loaded, start before the first merge, and arrive during
/// it.
void gather_before_merging(const Table& table, Site& row, Traversal& traversal) {
  traversal.merge = [&table, &row, merge = traversal.merge](std::vector<Partial>& partials) {
    for (TermId id = 0; id < table.formula.terms.size() && row.lanes() == 1; ++id) {
      if (table.formula[id].as<Read>() != nullptr && !table.varies[id] &&
          table.waits_for[id] == 0) {
        row[id];
      }
    }
    merge(partials);
  };
}

void read_all(const Table& table, std::span<Site> sites) {
  for (TermId id = 0; id < table.formula.terms.size(); ++id) {
    if (table.formula[id].as<Read>() != nullptr && table.waits_for[id] == 0) {
      for (Site& site : sites) {
        site[id];
      }
    }
  }
}

}  // namespace

int kept_stream_bytes(const Table& table) {
  std::size_t bytes = 0;
  for (const auto& [id, source] : shared_streams(table)) {
    bytes += size_of(table.formula[id].type);
  }
  return static_cast<int>(bytes);
}

Kernels whole_rows(const Table& table, const Tiling& tiling, const device::Target& target,
                   Kept kept) {
  const int lanes = tiling.column_lanes();
  Walk walk(table, tiling, target, tiling.lanes.along == row_index() ? "columns" : "rows",
            tiling.cluster);
  Scope& scope = walk.scope();

  // A piece is a whole number of 128-byte lines.
  const auto share_of = [&](const Expr& vectors) {
    return ceil_div(vectors, 8 * tiling.cluster) * 8;
  };
  const Expr even = share_of(table.columns / lanes);
  const Expr room = min(even, tiling.kept_vectors);
  const bool has_rest = kept == Kept::part_of_streams;
  const Expr share = has_rest ? room : even;
  walk.for_each_row([&](Site& row, const Expr& piece) {
    Traversal traversal =
        walk.streaming(row, tiling.cluster == 1 && !has_rest ? Piece() : Piece{piece, share});
    read_for_row(table, row);
    gather_before_merging(table, row, traversal);
    std::vector<Site> sites;
    if (kept == Kept::registers || kept == Kept::registers_at_once) {
      sites = walk.whole_row(row);
      traversal.sweep = [&](const Pass&, const Visit& visit) { visit(sites); };
      if (kept == Kept::registers_at_once) {
        read_all(table, sites);
      }
    } else if (kept == Kept::streams || has_rest) {
      keep_streams(scope, traversal, room, lanes);
    }
    if (has_rest) {
      const Expr after = share * tiling.cluster;
      const Expr length = share_of(max(table.columns / lanes - after, 0));
      add_rest(table, traversal, walk.streaming(row, {piece, length, std::nullopt, after}));
    }
    compute_row(scope, row, traversal, both(equal(tiling.team.member(), 0), equal(piece, 0)));
  });
  return {{std::move(walk).finish()}};
}

void offer_whole_rows(Offers& offers, const std::string& name, const SharedTable& table,
                      const Tiling& tiling, Kept kept) {
  offers.add(name, table, tiling,
             [kept](const auto&... arguments) { return whole_rows(arguments..., kept); });
}

}  // namespace braze::schedule
