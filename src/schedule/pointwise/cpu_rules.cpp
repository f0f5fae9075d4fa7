// Groups with no reduction, on a CPU.
#include <algorithm>

#include "schedule/formula/unroll.h"
#include "schedule/pointwise/cpu_kernels.h"
#include "schedule/pointwise/rules.h"

namespace braze::schedule::cpu {
namespace {

/// A narrower tensor would leave most of each tile empty.
constexpr int least_transposed_side = 6;
/// Each tile takes up to 140 KB of the stack.
constexpr std::size_t max_transposed_reads = 3;
/// In a row of up to so many vectors, masks cost less than cutting it into stretches.
constexpr int most_constant_masks = 12;
constexpr int most_computed_masks = 4;
/// A last axis of up to so many, such as a pixel's colours, leaves most of a vector idle.
constexpr int most_colours = 4;

bool writes_elements(const Table& table) {
  return table.passes.size() == 1 && table.row_writes.empty();
}

/// Whether some read takes each lane from a column of its own, in many rows.
bool has_scattered_lanes(const Table& table, int lanes) {
  const auto is_scattered = [&](const Term& term) {
    const auto* read = term.as<Read>();
    if (read == nullptr || !mentions(read->offset, row_index())) {
      return false;
    }
    const auto step = lanes_along(column_index(), lanes).step_of(read->offset);
    return !step || step->unbroken == 0;
  };
  return writes_elements(table) && std::ranges::any_of(table.formula.terms, is_scattered);
}

void offer_strips(Offers& offers) {
  const std::vector<Axis>& axes = offers.dense().axes;
  const std::size_t inner =
      !axes.empty() && axes.back().extent.bounds().upper <= most_colours ? 2 : 1;
  if (axes.size() <= inner) {
    return;
  }
  const Nest nest = make_nest(offers.dense(), [&](std::size_t axis) {
    return axis + inner < axes.size() ? Role::row : Role::column;
  });
  const Style style = offers.narrow(nest, column_index());
  if (has_scattered_lanes(nest.table, style.lanes)) {
    offers.add("strips", strips, nest, style);
  }
}

/// Those that are contiguous along that axis, and not along the last.
std::vector<TermId> reads_down(const Formula& formula, std::size_t axis) {
  const Expr& index = formula.axes[axis].index;
  std::vector<TermId> reads;
  for (TermId id = 0; id < formula.terms.size(); ++id) {
    const auto* read = formula[id].as<Read>();
    if (read != nullptr && formula[id].operands.empty() && !mentions(read->offset - index, index) &&
        mentions(read->offset, formula.axes.back().index)) {
      reads.push_back(id);
    }
  }
  return reads;
}

/// Vectors along the last axis, unless many reads are contiguous along another, as the samples of
/// deformable attention are. It then costs less to scatter the results than to gather those.
Nest along_most_reads(const Formula& formula) {
  for (std::size_t down = 0; down + 1 < formula.axes.size(); ++down) {
    if (formula.axes[down].extent.bounds().lower >= least_transposed_side &&
        reads_down(formula, down).size() > max_transposed_reads * formula.writes.size()) {
      return make_nest(formula,
                       [&](std::size_t axis) { return axis == down ? Role::column : Role::row; });
    }
  }
  return along_rows(formula);
}

/// Tiles the last axis with the one along which the most reads are contiguous, if there is one.
void offer_transposed(Offers& offers) {
  std::optional<Nest> best;
  std::vector<TermId> best_reads;
  for (std::size_t down = 0; down + 1 < offers.dense().axes.size(); ++down) {
    std::vector<TermId> reads = reads_down(offers.dense(), down);
    reads.resize(std::min(reads.size(), max_transposed_reads));
    if (reads.size() > best_reads.size()) {
      best_reads = reads;
      best = make_nest(offers.dense(), [&](std::size_t axis) {
        return axis == down                             ? Role::row
               : axis + 1 == offers.dense().axes.size() ? Role::column
                                                        : Role::outer;
      });
    }
  }
  if (!best || !is_regular(best->table, column_index()) || !is_regular(best->table, row_index())) {
    return;
  }

  const Table& table = best->table;
  const Offers::Build build = [best_reads](const Nest& nest, const Style& style) {
    return transposed(nest, style, best_reads);
  };
  const Expr is_wide = less_equal(least_transposed_side, min(table.rows, table.columns));
  const Style style = offers.vectors(table.columns);
  offers.add("streamed tiles", build, *best, offers.streaming(style, *best, column_index()),
             both(is_wide, divisible(table.columns, style.lanes)));
  offers.add("transposed tiles", build, *best, style, is_wide);
}

}  // namespace

void offer_unrolled(Offers& offers) {
  const auto offer = [&](const Formula& formula, const Expr& condition) {
    const std::optional<Formula> unrolled = unroll_short_axes(formula);
    if (!unrolled) {
      return;
    }
    const Nest nest = along_most_reads(*unrolled);
    const Style style = offers.tuned(nest, column_index());
    if (condition == 1) {
      offers.add("streamed unrolled", pointwise, nest,
                 offers.streaming(style, nest, column_index()));
    }
    offers.add("unrolled", pointwise, nest, style, condition);
  };

  for (const auto& [formula, condition] : with_short_axes(offers.dense())) {
    offer(formula, condition);
  }
  offer(offers.dense(), 1);
}

void offer_pointwise(Offers& offers) {
  offer_unrolled(offers);
  offer_transposed(offers);
  offer_strips(offers);

  const Nest nest = along_rows(offers.dense());
  const Style style = offers.tuned(nest, column_index());
  offers.add("streamed vectors", pointwise, nest, offers.streaming(style, nest, column_index()));
  if (!nest.breaks.empty() && !nest.has_many_breaks() && writes_elements(nest.table)) {
    const int vectors = nest.table.columns.constant() ? most_constant_masks : most_computed_masks;
    offers.add("masked vectors", masked, without_breaks(nest), style,
               less_equal(nest.table.columns, vectors * style.lanes));
  }
  offers.add("vectors", pointwise, nest, style);
  offers.add("any vectors", pointwise, nest, offers.vectors(nest.table.columns));
}

}  // namespace braze::schedule::cpu
