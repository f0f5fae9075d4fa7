// Reductions that keep the innermost axis, on a GPU. Neighbouring threads take neighbouring
// results, and a team's members are spread down the reduced axes.
#include <array>

#include "schedule/formula/merge_passes.h"
#include "schedule/gpu/general.h"
#include "schedule/reduce/gpu_kernels.h"
#include "schedule/reduce/rules.h"

namespace braze::schedule {
namespace {

constexpr int block_threads = 256;

/// A whole warp reads one run of memory, unless the kept axes are too short to fill one.
constexpr int wide = 32;
constexpr int narrow = 8;

/// Splitting costs two more launches a pass, about as long as a block takes over this many steps.
constexpr int least_split_steps = 8;

/// Teams, and the columns of each member. The largest leaves a block two sectors of each.
constexpr auto resident_shapes = std::to_array<std::pair<int, int>>(
    {{8, 4}, {16, 4}, {32, 4}, {32, 6}, {64, 4}, {64, 6}, {64, 8}});
/// Fewer are still in the first-level cache when the next pass reads them.
constexpr int least_resident_columns = 8;
/// Of what a thread keeps. As f32, they fill half of the registers that two blocks leave it.
constexpr int most_resident_bytes = 128;

/// A thread's accumulators, and the values that it holds for its rows, decide how many blocks a
/// unit has registers for. The fewer blocks there are, or the narrower the loads, the more loads
/// each thread must have in flight.
Tiling with_room(Tiling tiling, const Table& table, bool has_whole_vectors) {
  std::size_t numbers = 0;
  for (const Reduction& reduction : table.passes[0].reductions) {
    const DType type = table.formula[reduction.operand].type;
    numbers += reducer_identity(reduction.reducer, type).size() * tiling.lanes.count;
  }
  std::size_t held = numbers;
  for (const TermId id : table.passes[0].row_terms) {
    held += table.formula[id].as<Literal>() == nullptr ? tiling.lanes.count : 0;
  }
  // On an H100 these leave a thread 32, 64 and 128 registers.
  tiling.resident_blocks = numbers <= 2 ? 8 : numbers <= 16 && held <= 32 ? 4 : 2;
  tiling.unroll = has_whole_vectors && tiling.resident_blocks > 2 ? 4 : 8;
  return tiling;
}

Tiling shaped(Tiling tiling, int across, int team, int unroll) {
  tiling.threads = across * team;
  tiling.team = team == 1 ? Team{} : Team{team, across};
  tiling.unroll = unroll;
  return tiling;
}

/// The blocks that the device has room for, for each tile of rows.
Expr blocks_for_tile(const Table& table, const Tiling& tiling, const device::Target& target) {
  return target.compute_units * tiling.resident_blocks / max(tiling.tiles(table), 1);
}

Expr is_worth_splitting(const Table& table, const Tiling& tiling, const device::Target& target) {
  return both(less_equal(tiling.tiles(table), target.compute_units * tiling.resident_blocks / 2),
              less(least_split_steps * tiling.step(), table.columns));
}

void offer_split(Offers& offers, const std::string& name, const SharedTable& table,
                 const Tiling& tiling) {
  offer_split_rows(offers, name + " split", table,
                   where(tiling, is_worth_splitting(*table, tiling, offers.target())),
                   blocks_for_tile(*table, tiling, offers.target()));
}

void offer_width(Offers& offers, const std::string& name, const SharedTable& table,
                 const Tiling& base) {
  const int unroll = base.unroll;
  const Tiling filled = where(base, less(0, table->columns));
  const Tiling alone = shaped(filled, block_threads, 1, unroll);
  offer_whole_rows(offers, name + " short", table,
                   where(alone, less_equal(table->columns, 4 * unroll)), Kept::nothing);

  // A small table is done soonest by one kernel whose blocks are tall and slim.
  Tiling slim = shaped(filled, 2, block_threads / 2, 8);
  slim.resident_blocks = 2;
  const Expr is_small = both(less_equal(table->columns, 2 * slim.step()),
                             less_equal(slim.tiles(*table), 2 * offers.target().compute_units));
  offer_whole_rows(offers, name + " slim", table, where(slim, is_small), Kept::nothing);

  const Expr is_narrow = less_equal(table->rows, narrow * base.lanes.count);
  offer_split(
      offers, name, table,
      where(shaped(filled, 2 * narrow, block_threads / narrow / 2, unroll),
            both(negation(is_narrow), less_equal(table->rows, 2 * narrow * base.lanes.count))));
  offer_split(offers, name, table,
              where(shaped(filled, narrow, block_threads / narrow, unroll), is_narrow));
  const Tiling across = shaped(filled, wide, block_threads / wide, unroll);
  offer_split(offers, name, table, across);
  offer_whole_rows(offers, name, table, across, Kept::nothing);
}

/// For several passes over short columns, as in a softmax or a norm over an image's channels: a
/// block keeps its tile in registers.
void offer_resident(Offers& offers, const SharedTable& table, const Lanes& lanes) {
  const int bytes = kept_stream_bytes(*table) * lanes.count;
  const Expr is_whole = both(lanes.best_case(*table), divisible(table->rows, lanes.count));
  for (const auto& [team, unroll] : resident_shapes) {
    const Tiling tiling = shaped(tuned(*table, lanes), block_threads / team, team, unroll);
    const Expr fits = sym::all_of(
        {less(least_resident_columns, table->columns), less_equal(table->columns, tiling.step()),
         less_equal(offers.target().compute_units, tiling.tiles(*table))});
    if (bytes * unroll <= most_resident_bytes) {
      offer_whole_rows(offers, "columns resident", table, where(tiling, both(is_whole, fits)),
                       Kept::registers);
    }
  }
}

}  // namespace

void offer_columns(Offers& offers, const Formula& dense, const Formula& strided) {
  const SharedTable plain = share(by_reduction(dense));
  const SharedTable table = share(merge_passes(*plain));
  const int natural = natural_lanes(*table, row_index(), offers.target().vector_bytes);
  if (kept_stream_bytes(*table) != 0) {
    offer_resident(offers, plain, {row_index(), natural});
  }

  for (const int count : {natural, 2, 1}) {
    const Lanes lanes{row_index(), count};
    const Expr best_case =
        count == 1 ? 1 : both(lanes.best_case(*table), divisible(table->rows, count));
    if (count != 2 || natural > 2) {
      offer_width(offers, "columns", table,
                  with_room(where(tuned(*table, lanes), best_case), *table, count == natural));
    }
  }

  if (const std::optional<Sliced> sliced = as_sliced(strided)) {
    const SharedTable gapped = share(merge_passes(by_reduction(sliced->formula)));
    const Tiling base =
        with_room(in_whole_vectors(*gapped, row_index(), *sliced, offers.target()), *gapped, true);
    const Tiling across =
        shaped(where(base, less(0, gapped->columns)), wide, block_threads / wide, base.unroll);
    offer_split(offers, "sliced columns", gapped, across);
    offer_whole_rows(offers, "sliced columns", gapped, across, Kept::nothing);
  }
  offer_general(offers, merge_passes(by_reduction(strided)), row_index());
}

}  // namespace braze::schedule
