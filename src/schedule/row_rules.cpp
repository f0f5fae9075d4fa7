// Reductions along the innermost axis, on a GPU.
//
// A row that fits in a block's registers is read once and stays there. A longer one is read in each
// pass, mostly from the cache, and few long rows are split among blocks.
#include <algorithm>
#include <array>

#include "schedule/merge_passes.h"
#include "schedule/rules.h"

namespace braze::schedule {
namespace {

/// Small teams share a block of this many threads.
constexpr int least_block_threads = 128;

struct Shape {
  int team;
  int unroll;
};

/// For rows that stay in registers, by length. Four 16-byte loads a thread keep memory busy at half
/// occupancy, and with 16-bit elements fill 32 registers. The shapes with three halve the waste.
constexpr std::array<Shape, 14> resident_shapes = {{
    {4, 2},
    {8, 2},
    {16, 2},
    {16, 4},
    {32, 3},
    {32, 4},
    {64, 3},
    {64, 4},
    {128, 3},
    {128, 4},
    {256, 3},
    {256, 4},
    {512, 3},
    {512, 4},
}};

constexpr Shape streaming_shape = {256, 4};

/// A row shorter than this is left to one thread.
constexpr int tiny_row = 8;

/// Splitting costs two more launches a pass, about as long as a block takes over this many steps.
constexpr int least_split_steps = 8;

Tiling shaped(Tiling tiling, Shape shape) {
  tiling.threads = std::max(shape.team, least_block_threads);
  tiling.team = {shape.team};
  tiling.unroll = shape.unroll;
  return tiling;
}

void offer_resident(Offers& offers, const std::string& name, const SharedTable& table,
                    const Tiling& base) {
  for (const Shape shape : resident_shapes) {
    const Tiling tiling = shaped(base, shape);
    const int lanes = tiling.lanes.count;
    const Expr fits = less(table->columns, (tiling.step() + 1) * lanes);
    offers.whole_rows(name, table, where(tiling, fits), Kept::registers);
    if (fits == 1) {
      return;
    }
  }
}

/// Where there are too few rows to keep every compute unit's memory pipeline full.
void offer_split(Offers& offers, const std::string& name, const SharedTable& table,
                 const Tiling& tiling) {
  const int blocks = resident_blocks(tiling, offers.target());
  const Expr few = less_equal(table->rows, blocks / 4);
  const Expr is_long = less(least_split_steps * tiling.step() * tiling.lanes.count, table->columns);
  offers.split_rows(name, table, where(tiling, both(few, is_long)), blocks / max(table->rows, 1));
}

void offer_streaming(Offers& offers, const std::string& name, const SharedTable& merged,
                     const Tiling& base) {
  const Tiling tiling = where(shaped(base, streaming_shape), less(0, merged->columns));
  offer_split(offers, name + " split", merged, tiling);
  offers.whole_rows(name + " streaming", merged, tiling, Kept::nothing);
}

}  // namespace

void offer_rows(Offers& offers, const Formula& dense, const Formula& strided) {
  const SharedTable table = share(by_reduction(dense));
  const SharedTable merged = share(merge_passes(*table));
  const int count = natural_lanes(*table, column_index(), offers.target().vector_bytes);

  const Tiling scalars = tuned(*table, {column_index()});
  offers.whole_rows("tiny", table,
                    where(shaped(scalars, {1, tiny_row - 1}), less(table->columns, tiny_row)),
                    Kept::registers);

  const Lanes lanes{column_index(), count};
  const Expr best_case = both(lanes.best_case(*table), divisible(table->columns, count));
  const Tiling aligned = where(tuned(*table, lanes), best_case);
  offer_resident(offers, "aligned", table, aligned);
  offer_streaming(offers, "aligned", merged, aligned);

  if (best_case != 1) {
    const Tiling ragged = tuned(*table, following_memory(*table, count));
    offer_resident(offers, "ragged", table, ragged);
    offer_streaming(offers, "ragged", merged, ragged);
  }

  const SharedTable any = share(by_reduction(strided));
  const Tiling general{.wide_sums = offers.target().has_f64};
  offer_split(offers, "general split", any, shaped(general, streaming_shape));
  for (const Shape shape : {Shape{4, 4}, Shape{32, 4}}) {
    const Expr is_short = less_equal(any->columns, 8 * shape.team * shape.unroll);
    offers.whole_rows("strided", any, where(shaped(general, shape), is_short), Kept::nothing);
  }
  offers.whole_rows("general", any, shaped(general, {least_block_threads, 4}), Kept::nothing);
}

}  // namespace braze::schedule
