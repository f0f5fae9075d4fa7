// Every kind of group on a CPU: vectors along the innermost axis with a masked tail, and a run of
// rows for each thread.
#include <algorithm>
#include <bit>

#include "schedule/rules.h"

namespace braze::schedule {
namespace {

/// A cache line of f32. On AVX2 that is two registers, whose additions overlap.
constexpr int line_lanes = 16;

/// The vectors in a thread's smallest share of a pointwise row.
constexpr int piece_steps = 256;

/// A row of this many f32 fills half of a 32 KB first-level cache.
constexpr int max_kept_row = 4096;

/// The rounding error of an f32 sum grows with its length: past this many terms a lane, use f64.
constexpr int max_narrow_sum = 4096;

/// With fewer elements, splitting a row among threads costs more than it saves.
constexpr int least_split_work = 1 << 16;

Lanes lanes_along(const Expr& index, const Expr& extent) {
  const auto longest =
      static_cast<unsigned>(std::clamp<std::int64_t>(extent.bounds().upper, 1, line_lanes));
  return {
      .along = index, .count = static_cast<int>(std::bit_ceil(longest)), .aligned_access = false};
}

void offer_reductions(Offers& offers, const std::string& name, const SharedTable& table,
                      const Tiling& tiling) {
  const Expr& columns = table->columns;
  Tiling wide = tiling;
  wide.wide_sums = true;

  const int threads = offers.target().compute_units;
  const Expr few = less(tiling.tiles(*table), 2 * threads);
  const Expr worthwhile = less(least_split_work, columns * tiling.row_lanes());
  if (threads > 1) {
    offers.split_rows(name + " split", table, where(wide, both(few, worthwhile)), threads);
  }

  const bool keeps = tiling.column_lanes() > 1 && table->passes.size() > 1;
  const int longest = keeps ? max_kept_row : max_narrow_sum * tiling.column_lanes();
  offers.whole_rows(name, table, where(tiling, less_equal(columns, longest)),
                    keeps ? Kept::costly_terms : Kept::nothing);
  offers.whole_rows(name + " long", table, wide, Kept::nothing);
}

}  // namespace

void offer_for_cpu(Offers& offers, const Formula& dense, const Formula& strided) {
  const bool reduces = dense.reduces();
  const bool across = reduces && !dense.axes.back().reduced;
  const auto tabulate = reduces ? by_reduction : by_longest_rows;

  const SharedTable table = share(tabulate(dense));
  const Lanes lanes =
      across ? lanes_along(row_index(), table->rows) : lanes_along(column_index(), table->columns);
  const auto offer = [&](const std::string& name, const Expr& condition) {
    // A group that reads none of the caller's tensors is always dense.
    const Expr is_dense = to_string(dense) == to_string(strided) ? 1 : equal(dense_flag(), 1);
    const Tiling tiling{.lanes = lanes, .condition = both(is_dense, condition)};
    if (reduces) {
      offer_reductions(offers, name, table, tiling);
    } else {
      offers.row_pieces(name, table, tiling, piece_steps);
    }
  };

  const Expr best_case =
      both(lanes.best_case(*table), across ? divisible(table->rows, lanes.count) : 1);
  offer("vectors", best_case);
  if (best_case != 1) {
    offer("some vectors", 1);
  }

  const SharedTable any = share(tabulate(strided));
  if (reduces) {
    offers.whole_rows("general", any, {.wide_sums = true}, Kept::nothing);
  } else {
    offers.row_pieces("general", any, {}, piece_steps * line_lanes);
  }
}

}  // namespace braze::schedule
