// Scans on a GPU. A team goes down its row a step at a time, carrying the total so far. Few, long
// rows are cut into pieces, whose totals a first kernel finds.
#include <algorithm>
#include <array>

#include "schedule/gpu/pieces.h"
#include "schedule/gpu/walk.h"
#include "schedule/scan/rules.h"

namespace braze::schedule {
namespace {

constexpr int block_threads = 256;

/// A second launch and a second read pay once a row takes this many steps.
constexpr int least_split_steps = 16;

class Scanner {
 public:
  Scanner(Table table, const Tiling& tiling, const device::Target& target, const Expr& splits)
      : table_(std::move(table)),
        tiling_(tiling),
        target_(target),
        scan_(*table_.formula.scan()),
        operand_(table_.formula[scan_].operands[0]),
        reducer_(table_.formula[scan_].as<Scan>()->reducer),
        type_(table_.formula[scan_].type) {
    const Expr steps = max(ceil_div(table_.columns, stride()), 1);
    length_ = max(ceil_div(steps, max(splits, 1)), 1) * stride();
    pieces_ = splits == 1 ? 1 : max(ceil_div(table_.columns, length_), 1);
  }

  Kernels run() && {
    Kernels result;
    if (pieces_ != 1) {
      totals_ = add_scratch(result, table_.formula, type_, table_.rows * pieces_);
      result.kernels.push_back(total_pieces());
    }
    result.kernels.push_back(scan_pieces());
    return result;
  }

 private:
  /// The columns of one step.
  int stride() const { return tiling_.step() * tiling_.column_lanes(); }

  /// A single row starts aligned whatever its length, and its last vector may be cut.
  std::optional<Expr> count(const Expr& column) const {
    return tiling_.column_lanes() > 1 && table_.rows == 1 ? std::optional(table_.columns - column)
                                                          : std::nullopt;
  }

  Accumulator new_total(KernelBuilder& builder) const {
    return {builder, reducer_, type_, tiling_.row_lanes()};
  }

  /// Calls `body` with the thread's columns of each step, and the operand there. Where there is no
  /// such column, that is the operation's identity.
  void for_each_step(
      KernelBuilder& builder, Site& row, const Expr& piece, bool backwards,
      const std::function<void(std::span<Site>, const std::vector<Value>&)>& body) const {
    for (const TermId id : table_.passes[0].row_terms) {
      row[id];
    }
    const Expr end = pieces_ == 1 ? table_.columns : min((piece + 1) * length_, table_.columns);
    builder.loop(piece * length_, end, stride(), [&](const Expr& start) {
      const Expr mirrored = piece * length_ + (end - 1) / stride() * stride() - start;
      const Expr first = backwards ? max(mirrored / stride(), 0) * stride() : start;
      std::vector<Site> sites;
      for (int i = 0; i < tiling_.unroll; ++i) {
        const Expr vector = i * tiling_.team.size + tiling_.team.member();
        const Expr column = first + vector * tiling_.column_lanes();
        sites.emplace_back(row, Position{column, less(column, end), tiling_.lanes, count(column)});
      }

      std::vector<Value> elements;
      const Value nothing = builder.literal(reducer_identity(reducer_, type_)[0]);
      for (Site& site : sites) {
        const Value exists = site.mask().value_or(builder.index(1, boolean));
        const Value element = builder.apply(ScalarOp::select, {exists, site[operand_], nothing});
        elements.push_back(builder.widen(element, site.lanes()));
      }
      body(sites, elements);
    });
  }

  loops::Kernel total_pieces() const {
    Walk walk(table_, tiling_, target_, "totals", pieces_);
    KernelBuilder& builder = walk.scope().builder;
    walk.for_each_row([&](Site& row, const Expr& piece) {
      Accumulator total = new_total(builder);
      // The scan starts where this ends, in the cache.
      for_each_step(builder, row, piece, /*backwards=*/true,
                    [&](std::span<Site>, const std::vector<Value>& elements) {
                      for (const Value& element : elements) {
                        const std::array all = {Elements{element}};
                        total.add(tiling_.column_lanes() > 1
                                      ? reduce_elements(builder, reducer_, all, true)
                                      : State{element});
                      }
                    });

      std::vector partials = {total.partial()};
      tiling_.team.merge(builder, target_, partials, false);
      const Position& place = row.place();
      builder.store({totals_, piece * table_.rows + place.index,
                     both(place.exists, equal(tiling_.team.member(), 0))},
                    partials[0].state[0]);
    });
    return std::move(walk).finish();
  }

  /// The total of the row's pieces before this one.
  State earlier_pieces(KernelBuilder& builder, const Position& row, const Expr& piece) const {
    Accumulator total = new_total(builder);
    builder.loop(tiling_.team.member(), piece, tiling_.team.size, [&](const Expr& earlier) {
      total.add({builder.load({totals_, earlier * table_.rows + row.index, row.exists},
                              tiling_.row_lanes())});
    });
    std::vector partials = {total.partial()};
    tiling_.team.merge(builder, target_, partials, true);
    if (tiling_.team.needs_barrier(target_)) {
      builder.barrier();
    }
    return partials[0].state;
  }

  loops::Kernel scan_pieces() const {
    Walk walk(table_, tiling_, target_, "scan", pieces_);
    KernelBuilder& builder = walk.scope().builder;
    walk.for_each_row([&](Site& row, const Expr& piece) {
      Accumulator carried = new_total(builder);
      if (pieces_ != 1) {
        carried.add(earlier_pieces(builder, row.place(), piece));
      }
      for_each_step(builder, row, piece, /*backwards=*/false,
                    [&](std::span<Site> sites, const auto& elements) {
                      scan_step(builder, carried, sites, elements);
                    });
    });
    return std::move(walk).finish();
  }

  void scan_step(KernelBuilder& builder, Accumulator& carried, std::span<Site> sites,
                 std::vector<Value> running) const {
    const auto combine = [&](Value a, Value b) { return merge(builder, reducer_, {a}, {b})[0]; };
    const int lanes = tiling_.column_lanes();
    std::vector<Partial> totals;
    for (Value& vector : running) {
      std::vector<Value> parts = {lanes == 1 ? vector : builder.lane(vector, 0)};
      for (int lane = 1; lane < lanes; ++lane) {
        parts.push_back(combine(parts.back(), builder.lane(vector, lane)));
      }
      totals.push_back({reducer_, {parts.back()}});
      vector = builder.pack(std::move(parts));
    }

    const std::vector<Value> before = tiling_.team.scan(builder, target_, totals);
    for (std::size_t i = 0; i < sites.size(); ++i) {
      const Value within = combine(before[i], running[i]);
      const Value value = combine(carried.partial().state[0], within);
      carried.add(totals[i].state);

      sites[i].define(scan_, value);
      sites[i].write(table_.formula.writes);
    }
    if (tiling_.team.needs_barrier(target_)) {
      builder.barrier();
    }
  }

  Table table_;
  const Tiling& tiling_;
  const device::Target& target_;
  TermId scan_;
  TermId operand_;
  Reducer reducer_;
  DType type_;
  /// The pieces of each row.
  Expr pieces_;
  Expr length_;
  int totals_ = 0;
};

void offer_tiling(Offers& offers, const std::string& name, const SharedTable& table, Tiling tiling,
                  Team team, int unroll, bool may_split) {
  tiling.threads = std::max(block_of(block_threads, offers.target()), team.size * team.stride);
  tiling.team = team;
  tiling.unroll = unroll;
  const auto offer = [&](const std::string& name, const Tiling& tiling, const Expr& splits) {
    offers.add(name, table, tiling,
               [splits](const auto&... arguments) { return Scanner(arguments..., splits).run(); });
  };

  if (may_split) {
    const int blocks = resident_blocks(tiling, offers.target());
    const Expr tiles = tiling.tiles(*table);
    const Expr is_long =
        less(least_split_steps * tiling.step() * tiling.column_lanes(), table->columns);
    offer(name + " split", where(tiling, both(less_equal(tiles, blocks / 4), is_long)),
          blocks / max(tiles, 1));
  }
  offer(name, tiling, 1);
}

/// The scanned axis is the innermost. A team is as large as keeps its members busy.
void offer_along(Offers& offers, const SharedTable& table) {
  const device::Target& target = offers.target();
  const Lanes wide{column_index(), natural_lanes(*table, column_index(), target.vector_bytes)};
  const Expr is_aligned =
      both(wide.best_case(*table), table->rows == 1 ? 1 : divisible(table->columns, wide.count));
  for (const Tiling& base :
       {where(tuned(*table, wide), is_aligned), tuned(*table, {column_index()})}) {
    const int unroll = base.lanes.count == 1 ? 4 : 2;
    for (const int team : {4, 32}) {
      const Expr is_short = less_equal(table->columns, 4 * team * unroll * base.lanes.count);
      // With single elements, a barrier for each step would take longer than the loads.
      const Expr are_many =
          team == 32 && base.lanes.count == 1
              ? less_equal(target.compute_units * target.max_unit_threads / 2, table->rows * team)
              : 0;
      offer_tiling(offers, "scan", table, where(base, sym::any_of({is_short, are_many})), {team},
                   unroll, false);
    }
    offer_tiling(offers, "scan", table, base, {block_threads}, unroll, true);
  }
}

/// Neighbouring threads, and lanes, take neighbouring rows.
void offer_across(Offers& offers, const SharedTable& table) {
  const device::Target& target = offers.target();
  const Lanes wide{row_index(), natural_lanes(*table, row_index(), target.vector_bytes)};
  const Expr is_aligned = both(wide.best_case(*table), divisible(table->rows, wide.count));
  for (const Tiling& base :
       {where(tuned(*table, wide), is_aligned), tuned(*table, {row_index()})}) {
    const Expr fills =
        less_equal(target.compute_units * 2 * block_threads * base.lanes.count, table->rows);
    offer_tiling(offers, "scan across", table, where(base, fills), {}, 4, false);
    offer_tiling(offers, "scan across", table, base, {8, block_threads / 8}, 2, true);
  }
}

}  // namespace

void offer_scans(Offers& offers, const Formula& dense, const Formula& strided) {
  if (!dense.axes.back().reduced) {
    offer_across(offers, share(by_reduction(dense)));
  } else {
    offer_along(offers, share(by_reduction(dense)));
  }
  offer_general_scan(offers, strided);
}

}  // namespace braze::schedule
