// Scatters of whole slices on a CPU, as in an embedding's gradient. A thread takes a strip of the
// slices' elements through all the updates, so it follows the order of memory and collides with
// none.
#include "schedule/scatter/rules.h"

namespace braze::schedule::cpu {
namespace {

Kernels slices(const Nest& nest, const Style& style) {
  const Table& table = nest.table;
  const int lanes = style.lanes;
  const Strips strips(nest, lanes, useful_threads(nest, style));
  Scope scope(table, start_kernel("scatter", nest, style, blocks_for(nest, style, strips.count)));
  KernelBuilder& builder = scope.builder;

  strips.for_each_in_share(builder, [&](const Expr& outer, const Range& rows) {
    const Expr length = max(rows.end - rows.begin, 0);
    const Expr whole = length / lanes * lanes;

    builder.loop(0, table.columns, 1, [&](const Expr& column) {
      const auto step = [&](const Expr& slot, const std::optional<Expr>& count) {
        Site row(scope, {rows.begin + slot, 1, lanes_along(row_index(), lanes), count});
        row.bind(outer_index(), outer);
        Site site(row, {column});
        write_update(scope, site, /*atomically=*/false);
      };
      builder.loop(0, whole, lanes, [&](const Expr& slot) { step(slot, std::nullopt); });
      builder.when(less(whole, length), [&] { step(whole, length - whole); });
    });
  });
  return {{std::move(builder).finish()}};
}

}  // namespace

void offer_slice_scatters(Offers& offers) {
  if (!offers.dense().axes.empty() && !offers.dense().axes.back().reduced) {
    const Nest nest = across_rows(offers.dense());
    offers.add("scatter across", slices, nest, offers.tuned(nest, row_index()));
  }
}

}  // namespace braze::schedule::cpu
