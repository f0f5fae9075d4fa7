#include "schedule/sort/kernels.h"
#include "schedule/sort/network.h"

namespace braze::schedule::sort {

DType element_type(const Table& table) {
  return table.formula[table.formula.writes[0].value].type;
}

Row::Row(Scope& scope, Site& site) : scope_(scope), site_(site) {
  for (const TermId id : scope.table.passes[0].row_terms) {
    site[id];
  }
}

Value Row::keys(Position column) const {
  KernelBuilder& builder = scope_.builder;
  const Formula& formula = scope_.table.formula;
  Site site(site_, std::move(column));
  const Value keys = key_of(builder, builder.widen(site[formula.writes[0].value], site.lanes()),
                            formula.sort->descending);
  const std::optional<Value> mask = site.mask();
  return mask ? builder.apply(ScalarOp::select,
                              {*mask, keys, builder.literal(Scalar::highest(keys.type.element))})
              : keys;
}

Item Row::item(const Expr& column, const Expr& exists) const {
  return or_padding(scope_.builder, exists,
                    make_item(scope_.builder, keys({column, exists}), column));
}

void Row::write(const Expr& place, const Item& item) const {
  const Write& result = scope_.table.formula.writes[0];
  Site(site_, {place})
      .store(result.buffer, result.offset,
             scope_.builder.cast(column_of(scope_.builder, item), i64));
}

Kernels sort_short_rows(const Table& table, const Tiling& tiling, const device::Target& target,
                        int capacity) {
  Walk walk(table, tiling, target, "sort");
  KernelBuilder& builder = walk.scope().builder;
  const Network network(builder, tiling.team, capacity, item_words(element_type(table)), target);
  const Expr& count = table.formula.sort->count;

  walk.for_each_row([&](Site& site, const Expr&) {
    const Row row(walk.scope(), site);
    network.sort(table.columns, count,
                 [&](const Expr& column, const Expr& exists) { return row.item(column, exists); });
    builder.loop(tiling.team.member(), count, tiling.team.size,
                 [&](const Expr& place) { row.write(place, network[place]); });
    builder.barrier();
  });
  return {{std::move(walk).finish()}};
}

}  // namespace braze::schedule::sort
