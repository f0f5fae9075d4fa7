// GPU kernels with no reduction, whose vectors run along the rows.
#include <algorithm>

#include "schedule/gpu/walk.h"
#include "schedule/pointwise/gpu_kernels.h"
#include "schedule/scatter/rules.h"

namespace braze::schedule {

Kernels row_pieces(const Table& table, const Tiling& tiling, const device::Target& target,
                   int steps) {
  const int length = tiling.step() * steps;
  const Expr pieces = ceil_div(table.columns, length * tiling.column_lanes());

  // The kernels before and after mostly go forwards.
  const auto order = table.rows == 1 ? Walk::Order::backwards : Walk::Order::by_row;
  Walk walk(table, tiling, target, "pointwise", pieces);
  walk.for_each_row(
      [&](Site& row, const Expr& piece) {
        compute_row(walk.scope(), row, walk.streaming(row, {piece, length}));
      },
      order);
  return {{std::move(walk).finish()}};
}

Kernels down_rows(const Table& table, const Tiling& tiling, const device::Target& /*target*/,
                  int rows) {
  const Expr across = ceil_div(table.columns, tiling.threads * tiling.lanes.count);
  Scope scope(table, start_kernel(table, tiling, "outer", ceil_div(table.rows, rows) * across));
  const Expr top = loops::block_index() / across * rows;
  const Expr column =
      (loops::block_index() % across * tiling.threads + loops::thread_index()) * tiling.lanes.count;

  scope.builder.when(less(column, table.columns), [&] {
    const Position place{column, 1, tiling.lanes};
    Site first_row(scope, {top});
    Site first(first_row, place);
    const std::vector<TermId> shared = reads_of_every_row(table);
    std::ranges::for_each(shared, [&](TermId id) { first[id]; });

    const auto compute = [&](const Expr& index) {
      Site row(scope, {index});
      Site site(row, place);
      std::ranges::for_each(shared, [&](TermId id) { site.define(id, first[id]); });
      site.write(table.formula.writes);
    };
    scope.builder.loop(top, min(top + rows, table.rows), 1, compute, /*unroll=*/2);
  });
  return {{std::move(scope.builder).finish()}};
}

Kernels horizontal_kernel(std::span<const Table> tables, std::span<const Tiling> tilings,
                          const device::Target& target) {
  loops::Kernel kernel = start_kernel(tables[0], tilings[0], "horizontal", 0);
  for (std::size_t i = 0; i < tables.size(); ++i) {
    const Tiling& tiling = tilings[i];
    const Expr first = kernel.blocks;
    const Expr end = first + ceil_div(tables[i].columns, tiling.step() * tiling.lanes.count);
    kernel.blocks = end;

    Walk walk(tables[i], tiling, target, std::move(kernel));
    const Expr block = loops::block_index();
    walk.scope().builder.when(both(less_equal(first, block), less(block, end)), [&] {
      Site row(walk.scope(), {0});
      const Traversal traversal = walk.streaming(row, {block - first, tiling.step()});
      if (tables[i].formula.scatter) {
        write_updates(walk.scope(), row, traversal, /*atomically=*/false);
      } else {
        compute_row(walk.scope(), row, traversal);
      }
    });
    kernel = std::move(walk).finish();
  }
  return {{std::move(kernel)}};
}

}  // namespace braze::schedule
