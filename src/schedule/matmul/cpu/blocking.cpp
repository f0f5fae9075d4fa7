#include "schedule/matmul/cpu/blocking.h"

#include <numeric>

#include "base/dtype.h"

namespace braze::schedule::cpu::matmul {
namespace {

/// Deep enough that storing a tile's sums is a small part of its time. With AVX-512, two slices
/// then fill a third of the second-level cache.
constexpr int most_slice_steps = 768;

/// A block's rows share that cache with them.
constexpr int block_bytes = 384 << 10;
/// With fewer rows, even where they outgrow the cache, the weights would be read too often.
constexpr int least_block_rows = 96;
constexpr int most_block_rows = 240;
/// Winograd's method keeps 16 sums for each column of a row.
constexpr int most_winograd_rows = 60;
/// Weights that stay in the cache cost little to read again, and smaller blocks stay closer.
constexpr int resident_weight_bytes = 320 << 10;
constexpr int resident_block_rows = 48;

/// Instructions that take about 5 microseconds, a few times what it costs to wake a thread.
constexpr int grain = 1 << 14;
/// With this many items for each thread, the last to finish is not far behind.
constexpr int items_for_balance = 8;
/// With this many blocks a thread, one that starts late or is descheduled delays little.
constexpr int most_blocks_per_thread = 4;
/// With this many rows for each thread, they share out the rows, as the steps around them do.
/// Prefetching hides that all then read all the weights, and nothing would hide passing the
/// results between their caches.
constexpr int least_own_rows = 64;
/// Each block of the grid stages its rows for itself, which this many panels make up for.
constexpr int panels_for_staging = 16;

Expr clamp(const Expr& value, const Expr& least, const Expr& most) {
  return min(max(value, least), most);
}

/// The length of the fewest equal parts of `total` that are at most `most` long.
Expr even_part(const Expr& total, const Expr& most) {
  const Expr some = max(total, 1);
  return ceil_div(some, ceil_div(some, most));
}

void choose_slices(const Gemm& gemm, Blocking& blocking) {
  // Weights are packed in squares, and scaled in blocks.
  const int unit = gemm.block > 0 ? gemm.block : gemm.tile.lanes * gemm.arithmetic.depth;
  const int most_units = most_slice_steps * gemm.arithmetic.depth / unit;
  blocking.slice_limit = most_units * unit;
  blocking.slice_length = even_part(ceil_div(gemm.length, unit), most_units) * unit;
  blocking.slice_segments =
      gemm.method == Gemm::Method::winograd
          ? 1
          : even_part(gemm.segments,
                      max(blocking.slice_limit / max(gemm.in_whole_steps(gemm.length), 1), 1));
}

/// Whether each block packs or expands the weights for itself.
bool makes_weights(const Gemm& gemm) {
  return (!gemm.group.is_packed && gemm.block == 0) || gemm.expands;
}

/// The rows that suit the cache.
Expr wanted_rows(const Gemm& gemm, int limit) {
  const auto bytes = [](DType type) { return static_cast<std::int64_t>(size_of(type)); };
  const Expr depth = gemm.groups * gemm.segments * gemm.length;
  const Expr rows =
      clamp(block_bytes / max(depth * bytes(gemm.arithmetic.a), 1), least_block_rows, limit);
  if (makes_weights(gemm)) {
    return limit;
  }
  const Expr weights = depth * gemm.phases * gemm.columns() * bytes(gemm.arithmetic.b);
  return select(less_equal(weights, resident_weight_bytes),
                resident_block_rows * limit / most_block_rows + gemm.tile.rows - 1, rows);
}

}  // namespace

Blocking blocking_of(const Gemm& gemm) {
  Blocking blocking{};
  choose_slices(gemm, blocking);

  const int height = gemm.tile.rows;
  const int limit = gemm.method == Gemm::Method::winograd ? most_winograd_rows : most_block_rows;
  blocking.row_limit = gemm.rows == 1 ? height : limit / height * height;
  const Expr tiles = max(ceil_div(gemm.rows, height), 1);
  const Expr least = ceil_div(tiles, wanted_rows(gemm, limit) / height);

  // Reading a weight costs as much as multiplying it by several rows.
  const Expr panels = gemm.batch * gemm.groups * gemm.phases * gemm.panels();
  const Expr work = panels * (gemm.rows + height) * gemm.tile.vectors * gemm.segments *
                    gemm.length / gemm.arithmetic.depth;
  const Expr threads = clamp(work / grain, 1, gemm.threads);

  // More blocks than the cache asks for, if the threads then finish together. Threads that shared
  // the groups out would each stage all the channels.
  const Expr shared = max(gemm.batch * gemm.phases * gemm.panels(), 1);
  const std::int64_t step = gemm.threads / std::gcd(gemm.threads, shared.divisor());
  const Expr balanced = min(min(ceil_div(least, step) * step, tiles / 2),
                            ceil_div(items_for_balance * gemm.threads, shared));
  const Expr has_own_rows = makes_weights(gemm) || gemm.batch != 1
                                ? 0
                                : less_equal(least_own_rows * gemm.threads, gemm.rows);
  blocking.row_blocks = select(
      equal(threads, 1), least,
      select(has_own_rows, ceil_div(least, gemm.threads) * gemm.threads, max(least, balanced)));
  blocking.most_rows = ceil_div(tiles, max(blocking.row_blocks, 1)) * height;

  const Expr items = blocking.row_blocks * panels;
  const Expr pieces =
      gemm.is_staged ? max(gemm.batch * blocking.row_blocks, items / panels_for_staging) : items;
  const Expr each = clamp(min(pieces, work / grain) / gemm.threads, 1, most_blocks_per_thread);
  blocking.blocks = min(items, gemm.threads == 1 ? 1 : threads * each);
  return blocking;
}

}  // namespace braze::schedule::cpu::matmul
