// Kernels with no reduction, whose vectors run along the rows.
#include "schedule/cpu/row.h"
#include "schedule/pointwise/cpu_kernels.h"

namespace braze::schedule::cpu {
namespace {

/// The rows of a strip. Their lines stay in the first-level cache at any pitch.
constexpr int strip_rows = 16;
/// Threads take such lines whole, at no cost in balance, so that all have the same bounds.
constexpr int short_line = 1024;

/// Deals out the vectors of so many lines, and calls the body with a block's part of each line.
Kernels in_runs(const Nest& nest, const Style& style, const Expr& lines,
                const std::function<void(Scope&, const Expr& line, const Range& columns)>& body) {
  const Table& table = nest.table;
  const int unit = table.columns.bounds().upper <= short_line ? short_line : style.lanes;
  const Expr per_line = max(ceil_div(table.columns, unit), 1);
  Scope scope(table,
              start_kernel("pointwise", nest, style, blocks_for(nest, style, lines * per_line)));

  const auto [first, last] = share_of(scope.builder, lines * per_line);
  scope.builder.loop(first / per_line, ceil_div(last, per_line), 1, [&](const Expr& line) {
    Range columns = {0, table.columns};
    if (per_line != 1) {
      const Expr before = lines == 1 ? 0 : line * per_line;
      columns = {scope.builder.name(max(first - before, 0) * unit),
                 scope.builder.name(min(max(last - before, 0) * unit, table.columns))};
    }
    body(scope, line, columns);
  });
  return {{std::move(scope.builder).finish()}};
}

}  // namespace

Kernels pointwise(const Nest& nest, const Style& style) {
  const auto sweep = [&](Scope& scope, const Expr& index, const Range& columns) {
    Site row(scope, {index});
    for (const Pass& pass : nest.table.passes) {
      RowSweeper(scope, nest, style).sweep(row, pass, columns, read_ahead(scope, nest, style));
    }
    write_row(nest.table, row);
  };
  return in_runs(nest, style, nest.table.rows, sweep);
}

Kernels masked(const Nest& nest, const Style& style) {
  const Table& table = nest.table;
  const Lanes lanes = lanes_along(column_index(), style.lanes);
  const auto vectors =
      static_cast<int>(ceil_div(table.columns, style.lanes).constant().value_or(1));
  Scope scope(table, start_kernel("pointwise", nest, style, blocks_for(nest, style, table.rows)));

  const auto [first, last] = share_of(scope.builder, table.rows);
  scope.builder.loop(first, last, 1, [&](const Expr& index) {
    Site row(scope, {index});
    for (const TermId id : table.passes[0].row_terms) {
      row[id];
    }
    const auto write = [&](const Expr& column) {
      Site(row, {column, 1, lanes, table.columns - column}).write(table.passes[0].writes);
    };
    scope.builder.loop(0, table.columns, style.lanes, write, /*unroll=*/std::max(vectors, 1));
  });
  return {{std::move(scope.builder).finish()}};
}

Kernels strips(const Nest& nest, const Style& style) {
  const Table& table = nest.table;
  const Lanes lanes = lanes_along(column_index(), style.lanes);
  const auto sweep = [&](Scope& scope, const Expr& strip, const Range& columns) {
    KernelBuilder& builder = scope.builder;
    const auto go_down = [&](const Position& column) {
      const Expr top = strip * strip_rows;
      builder.loop(top, min(top + strip_rows, table.rows), 1, [&](const Expr& index) {
        Site row(scope, {index});
        Site(row, column).write(table.passes[0].writes);
      });
    };
    const Expr rest = max(columns.end - columns.begin, 0) % style.lanes;
    const Expr stop = builder.name(columns.end - rest, sym::non_negative);
    builder.loop(columns.begin, stop, style.lanes,
                 [&](const Expr& column) { go_down({column, 1, lanes}); });
    builder.when(less(0, rest), [&] { go_down({stop, 1, lanes, rest}); });
  };
  return in_runs(nest, style, ceil_div(table.rows, strip_rows), sweep);
}

}  // namespace braze::schedule::cpu
