// The general scan on a GPU. If rows are split, a first phase scans each piece for its total alone.
#include <algorithm>

#include "loops/opaque.h"
#include "schedule/gpu/general_launch.h"
#include "schedule/gpu/pieces.h"
#include "schedule/scan/rules.h"

namespace braze::schedule {
namespace {

/// They are scanned across the team together, as one vector.
constexpr int step_elements = 4;
/// Each thread adds up those of all earlier pieces.
constexpr int totals_in_flight = 8;

class GeneralScan {
 public:
  GeneralScan(const Table& table, const Tiling& tiling, const device::Target& target)
      : launch_(table, tiling),
        scan_(*table.formula.scan()),
        reducer_(table.formula[scan_].as<Scan>()->reducer),
        type_(table.formula[scan_].type),
        total_type_(target.has_f64 && type_ == f32 ? f64 : type_) {
    launch_.divide(ceil_div(table.columns, step_elements), /*last_phase=*/1, target);
    totals_ = add_scratch(launch_.kernels, launch_.table.formula, total_type_,
                          launch_.stored_pieces() * table.rows);
  }

  Kernels run() && {
    return std::move(launch_).build("general_scan", 1,
                                    std::bind_front(&GeneralScan::scan_piece, this));
  }

 private:
  void scan_piece(Scope& scope, Site& row, const Expr& piece) const {
    KernelBuilder& builder = scope.builder;
    const Table& table = scope.table;
    const Position& place = row.place();
    for (const TermId id : table.passes[0].row_terms) {
      row[id];
    }

    Accumulator carried(builder, reducer_, total_type_, 1);
    const auto add_total = [&](const Expr& earlier) {
      carried.add({builder.load({totals_, earlier * table.rows + place.index, place.exists})});
    };
    builder.loop(0, piece * launch_.phase, 1, add_total, /*unroll=*/totals_in_flight);

    const Expr stride = launch_.team.size * step_elements;
    const Expr length = ceil_div(table.columns, stride * launch_.pieces) * stride;
    const Expr start = loops::at_least(builder, 0, piece * length);
    builder.loop(start, min(start + length, table.columns), stride,
                 [&](const Expr& first) { scan_step(scope, row, first, carried); });

    const Expr stores =
        sym::all_of({place.exists, equal(launch_.team.member, 0), equal(launch_.phase, 0)});
    builder.store({totals_, piece * table.rows + place.index, stores}, carried.partial().state[0]);
  }

  void scan_step(Scope& scope, Site& row, const Expr& first, Accumulator& carried) const {
    KernelBuilder& builder = scope.builder;
    const Formula& formula = scope.table.formula;
    const Value nothing = builder.literal(reducer_identity(reducer_, type_)[0]);
    std::vector<Site> sites;
    std::vector<Value> elements;
    for (int i = 0; i < step_elements; ++i) {
      const Expr column = first + i * launch_.team.size + launch_.team.member;
      Site& site = sites.emplace_back(row, Position{column, less(column, scope.table.columns)});
      const Value element = site[formula[scan_].operands[0]];
      const Value exists = builder.index(site.place().exists, boolean);
      elements.push_back(builder.apply(ScalarOp::select, {exists, element, nothing}));
    }

    Partial totals{reducer_, {builder.pack(std::move(elements))}};
    const Value running = launch_.team.scan(builder, totals);
    for (int i = 0; i < step_elements; ++i) {
      const Value within = builder.cast(builder.lane(running, i), total_type_);
      const Value value = merge(builder, reducer_, carried.partial().state, {within})[0];
      sites[i].define(scan_, builder.cast(value, type_));
      carried.add({builder.lane(totals.state[0], i)});
    }
    builder.when(equal(launch_.phase, 1), [&] {
      std::ranges::for_each(sites, [&](Site& site) { site.write(formula.writes); });
    });
  }

  GeneralLaunch launch_;
  TermId scan_;
  Reducer reducer_;
  DType type_;
  DType total_type_;
  /// The scratch buffer, [piece, row].
  int totals_;
};

}  // namespace

void offer_general_scan(Offers& offers, const Formula& strided) {
  const Expr along = strided.axes.back().reduced ? column_index() : row_index();
  offers.add("general", share(by_reduction(strided)),
             general_tiling(along, step_elements, offers.target()),
             [](const auto&... arguments) { return GeneralScan(arguments...).run(); });
}

}  // namespace braze::schedule
