// Scans on a CPU. Totals of f32 are carried in f64, since a thread adds a whole row up in turn.
#include "schedule/lower/passes.h"
#include "schedule/scan/rules.h"

namespace braze::schedule::cpu {
namespace {

/// What both kernels know of the scan.
struct Running {
  explicit Running(const Formula& formula)
      : id(*formula.scan()),
        operand(formula[id].operands[0]),
        reducer(formula[id].as<Scan>()->reducer),
        type(formula[id].type),
        total_type(type == f32 && (reducer == Reducer::sum || reducer == Reducer::product) ? f64
                                                                                           : type) {
  }

  Value combine(KernelBuilder& builder, Value earlier, Value later) const {
    return merge(builder, reducer, {earlier}, {later})[0];
  }

  Value nothing(KernelBuilder& builder, DType element, int lanes) const {
    return builder.literal(reducer_identity(reducer, element)[0], lanes);
  }

  void finish(Scope& scope, Site& site, Value total) const {
    site.define(id, scope.builder.cast(total, type));
    site.write(scope.table.formula.writes);
  }

  TermId id;
  TermId operand;
  Reducer reducer;
  DType type;
  DType total_type;
};

/// In as many steps as the number of lanes has bits.
Value scan_lanes(KernelBuilder& builder, const Running& scan, Value vector) {
  const int lanes = vector.type.lanes;
  const Value nothing = scan.nothing(builder, vector.type.element, lanes);
  for (int distance = 1; distance < lanes; distance *= 2) {
    std::vector<int> earlier;
    for (int lane = 0; lane < lanes; ++lane) {
      earlier.push_back(lanes + lane - distance);
    }
    vector = scan.combine(builder, builder.permute(nothing, vector, earlier), vector);
  }
  return vector;
}

/// For a nest along rows.
Kernels along(const Nest& nest, const Style& style) {
  const Table& table = nest.table;
  const Running scan(table.formula);
  const int lanes = style.lanes;
  Scope scope(table, start_kernel("scan", nest, style, blocks_for(nest, style, table.rows)));
  KernelBuilder& builder = scope.builder;

  const auto [first, last] = share_of(builder, table.rows);
  builder.loop(first, last, 1, [&](const Expr& index) {
    Site row(scope, {index});
    for (const TermId id : table.passes[0].row_terms) {
      row[id];
    }

    Accumulator carried(builder, scan.reducer, scan.total_type, 1);
    const auto step = [&](const Expr& column, const std::optional<Expr>& count) {
      Site site(row, {column, 1, lanes_along(column_index(), lanes), count});
      // A product of some neighbours may overflow, where no product from the start does.
      const Value elements =
          builder.cast(builder.widen(site[scan.operand], lanes),
                       scan.reducer == Reducer::product ? scan.total_type : scan.type);
      const Value within = builder.cast(scan_lanes(builder, scan, elements), scan.total_type);
      scan.finish(scope, site, scan.combine(builder, carried.partial().state[0], within));
      carried.add({builder.lane(within, lanes - 1)});
    };

    const Expr whole = table.columns / lanes * lanes;
    builder.loop(0, whole, lanes, [&](const Expr& column) { step(column, std::nullopt); });
    builder.when(less(whole, table.columns), [&] { step(whole, table.columns - whole); });
  });
  return {{std::move(builder).finish()}};
}

/// For a nest across rows: a strip of them goes through the columns in the order of memory.
Kernels across(const Nest& nest, const Style& style) {
  const Table& table = nest.table;
  const Running scan(table.formula);
  const int lanes = style.lanes;
  const Strips strips(nest, lanes, useful_threads(nest, style));
  Scope scope(table, start_kernel("scan", nest, style, blocks_for(nest, style, strips.count)));
  KernelBuilder& builder = scope.builder;

  strips.for_each_in_share(builder, [&](const Expr& outer, const Range& rows) {
    const Expr length = max(rows.end - rows.begin, 0);
    const auto totals = builder.allocate("totals", loops::Space::local, scan.total_type, max_strip);
    builder.loop(0, length, lanes, [&](const Expr& slot) {
      builder.store({totals, slot}, scan.nothing(builder, scan.total_type, lanes));
    });

    builder.loop(0, table.columns, 1, [&](const Expr& column) {
      builder.loop(0, length, lanes, [&](const Expr& slot) {
        Site row(scope, {rows.begin + slot, 1, lanes_along(row_index(), lanes), length - slot});
        row.bind(outer_index(), outer);
        Site site(row, {column});
        const Value element = builder.cast(site[scan.operand], scan.total_type);
        const Value total = scan.combine(builder, builder.load({totals, slot}, lanes), element);
        builder.store({totals, slot}, total);
        scan.finish(scope, site, total);
      });
    });
  });
  return {{std::move(builder).finish()}};
}

}  // namespace

void offer_scans(Offers& offers) {
  const auto by_role = [](const Formula& formula) {
    return make_nest(formula, [&](std::size_t axis) {
      return formula.axes[axis].reduced ? Role::column : Role::row;
    });
  };

  if (offers.dense().axes.back().reduced) {
    const Nest nest = by_role(offers.dense());
    offers.add("scan", along, nest, offers.tuned(nest, column_index()));
  } else {
    const Nest nest = across_rows(offers.dense());
    offers.add("scan across", across, nest, offers.tuned(nest, row_index()));
  }
  offers.add("general", along, by_role(offers.strided()),
             {.threads = offers.target().compute_units});
}

}  // namespace braze::schedule::cpu
