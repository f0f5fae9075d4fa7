// Kernels with no reduction, whose vectors run along the rows.
#include "schedule/cpu/row.h"
#include "schedule/pointwise/cpu_kernels.h"

namespace braze::schedule::cpu {

Kernels pointwise(const Nest& nest, const Style& style) {
  const Table& table = nest.table;
  const int lanes = style.lanes;
  const Expr per_row = max(ceil_div(table.columns, lanes), 1);
  Scope scope(
      table, start_kernel("pointwise", nest, style, blocks_for(nest, style, table.rows * per_row)));

  const auto [first, last] = share_of(scope.builder, table.rows * per_row);
  scope.builder.loop(first / per_row, ceil_div(last, per_row), 1, [&](const Expr& index) {
    const Expr before = table.rows == 1 ? 0 : index * per_row;
    const Range columns = {scope.builder.name(max(first - before, 0) * lanes),
                           scope.builder.name(min(max(last - before, 0) * lanes, table.columns))};
    Site row(scope, {index});
    for (const Pass& pass : table.passes) {
      RowSweeper(scope, nest, style).sweep(row, pass, columns);
    }
    write_row(table, row);
  });
  return {{std::move(scope.builder).finish()}};
}

}  // namespace braze::schedule::cpu
