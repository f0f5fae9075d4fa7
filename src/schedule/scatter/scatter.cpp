// Scatters: updates at indices that come from data. Two of them can collide only if they are in one
// row, so a thread that takes a whole row needs no atomics, and its order is fixed.
#include <algorithm>

#include "schedule/gpu/walk.h"
#include "schedule/scatter/rules.h"

namespace braze::schedule {
namespace {

constexpr int block_threads = 256;
constexpr int updates_per_thread = 4;

/// With `at_once`, the table is one row, of which each block takes a step.
Kernels scatter(const Table& table, const Tiling& tiling, const device::Target& target,
                bool at_once) {
  Walk walk(table, tiling, target, "scatter", at_once ? ceil_div(table.columns, tiling.step()) : 1);
  walk.for_each_row([&](Site& row, const Expr& piece) {
    write_updates(walk.scope(), row,
                  walk.streaming(row, at_once ? Piece{piece, tiling.step()} : Piece()), at_once);
  });
  return {{std::move(walk).finish()}};
}

bool adds_atomically(const device::Target& target, DType type) {
  const bool has_atomics =
      target.dialect == device::Dialect::cuda || target.dialect == device::Dialect::hip;
  return has_atomics && size_of(type) >= sizeof(std::int32_t);
}

}  // namespace

void write_update(Scope& scope, Site& site, bool atomically) {
  KernelBuilder& builder = scope.builder;
  const Write& write = scope.table.formula.writes[0];
  const auto& [check, op] = *scope.table.formula.scatter;
  const Expr in_range = less_equal(0, scope.table.formula[check].as<Check>()->symbol);

  const auto combine = [&](int lane, Value value) {
    const Position& place = site.place();
    const Expr exists = both(place.exists, place.count ? less(lane, *place.count) : 1);
    const loops::Access access{write.buffer, site.at(write.offset, lane, {check}),
                               both(exists, site.at(in_range, lane, {check})),
                               value.type.lanes > 1 ? place.count : std::nullopt};
    if (op && atomically) {
      builder.add_atomically(access, value);
    } else {
      builder.store(
          access, op ? builder.apply(*op, {builder.load(access, value.type.lanes), value}) : value);
    }
  };

  const Value value = builder.widen(site[write.value], site.lanes());
  if (site[check].type.lanes == 1 &&
      (site.lanes() == 1 || scope.facts.proves(site.place().lanes.contiguous(write.offset)))) {
    combine(0, value);
    return;
  }
  for (int lane = 0; lane < site.lanes(); ++lane) {
    combine(lane, builder.lane(value, lane));
  }
}

void write_or_update(Scope& scope, Site& site) {
  const Formula& formula = scope.table.formula;
  if (formula.scatter) {
    site[formula.scatter->check];
    write_update(scope, site, /*atomically=*/false);
  } else {
    site.write(formula.writes);
  }
}

void write_updates(Scope& scope, Site& row, const Traversal& traversal, bool atomically) {
  const Table& table = scope.table;
  for (TermId id = 0; id < std::ssize(table.varies); ++id) {
    if (!table.varies[id]) {
      row[id];
    }
  }
  traversal.sweep(table.passes[0], [&](std::span<Site> sites) {
    for (Site& site : sites) {
      site[table.formula.writes[0].value];
      site[table.formula.scatter->check];
    }
    for (Site& site : sites) {
      write_update(scope, site, atomically);
    }
  });
}

void offer_scatters(Offers& offers, const Formula& dense, const Formula& strided) {
  const device::Target& target = offers.target();
  const std::optional<ScalarOp> op = dense.scatter->op;
  const bool at_once =
      !target.is_cpu() && (!op || (op == ScalarOp::add &&
                                   adds_atomically(target, dense.buffers[dense.writes[0].buffer])));

  const auto offer = [&](const std::string& name, const SharedTable& table, Tiling tiling) {
    tiling.threads = block_of(at_once ? block_threads : target.warp_size * 2, target);
    if (at_once) {
      tiling.team = {tiling.threads};
      tiling.unroll = updates_per_thread;
    }
    offers.add(name, table, tiling,
               [at_once](const auto&... arguments) { return scatter(arguments..., at_once); });
  };

  const auto table_of = [&](const Formula& formula) {
    return share(at_once ? by_position(formula, 0) : by_reduction(formula));
  };
  const SharedTable table = table_of(dense);
  offer("scatter", table, tuned(*table, {column_index()}));
  offer("general", table_of(strided), {});
}

}  // namespace braze::schedule
