// Groups with reductions, on a CPU.
#include "schedule/formula/merge_passes.h"
#include "schedule/reduce/cpu_kernels.h"
#include "schedule/reduce/rules.h"

namespace braze::schedule::cpu {
namespace {

/// The rounding error of an f32 sum grows with its length: past this many vectors, use f64.
constexpr int max_narrow_sum = 512;
/// With fewer elements, sharing a reduction among threads costs more than it saves.
constexpr int least_split_work = 1 << 16;
/// A thread's own strip of rows should cover a page, or it would fetch the others' and use only
/// some sets of its cache.
constexpr int least_strip = 1024;
/// A thread that has fewer columns would spend its time on merging.
constexpr int least_piece = 32;
/// So few threads are bound by memory's latency, not its bandwidth. On two cores of a Xeon, a
/// softmax is a sixth faster if it prefetches its results' lines beside its arithmetic than if it
/// streams them after it.
constexpr int few_threads = 4;
/// The f32 elements that a core's private cache holds. Prefetching those only competes with the
/// loads.
constexpr int own_cache_elements = 1 << 18;
/// With fewer rows for each thread, starting and merging its sums costs more than a second read.
constexpr int least_crossed_rows = 16;

}  // namespace

void offer_rows(Offers& offers) {
  const Nest nest = along_rows(with_reciprocals(offers.dense()));
  const Table& table = nest.table;
  const Style style = offers.tuned(nest, column_index());
  const Expr length = nest.segments * table.columns;
  const Expr is_short = less_equal(length, max_narrow_sum * style.lanes);
  Style wide = style;
  wide.wide_sums = true;

  // Whole rows are better as long as they keep most threads busy.
  Style split = wide;
  split.splits = true;
  offers.add("split rows", rows, nest, split,
             both(less(4 * table.rows, 3 * style.threads), less(least_split_work, table.columns)));

  // Of a row that no cache holds, whatever is kept or prefetched would only be moved once more.
  Style vast = offers.streaming(wide, nest, column_index());
  vast.keeps_terms = false;
  vast.prefetches = false;
  if (table.passes.size() > 1) {
    constexpr std::int64_t read_and_kept_bytes = 2 * sizeof(float);
    const std::int64_t fitting = offers.target().cache_bytes / style.threads / read_and_kept_bytes;
    offers.add("streamed vast rows", rows, nest, vast,
               less(max(Expr(fitting), own_cache_elements), length));
  }

  Style distant = offers.streaming(wide, nest, column_index());
  distant.streams = style.threads > few_threads || !can_fetch_results(table);
  if (distant.streams) {
    offers.add("streamed rows", rows, nest, offers.streaming(style, nest, column_index()),
               is_short);
  }
  offers.add(distant.streams ? "streamed long rows" : "prefetched long rows", rows, nest, distant,
             negation(is_short));

  // What remains of the long rows is in the last-level cache, and prefetching one row would evict
  // another from a nearer cache.
  wide.prefetches = distant.condition == 0;
  offers.add("rows", rows, nest, style, is_short);
  offers.add("long rows", rows, nest, wide, negation(is_short));

  Style any = offers.vectors(table.columns);
  any.wide_sums = true;
  offers.add("any rows", rows, nest, any);
}

void offer_columns(Offers& offers) {
  const Nest nest = across_rows(offers.dense());
  const Table& table = nest.table;
  Style style = offers.tuned(nest, row_index());
  style.wide_sums = table.columns.bounds().upper > max_narrow_sum;
  Style split = style;
  split.splits = true;
  const Expr is_narrow = sym::all_of(
      {sym::less(1, style.threads), less(nest.outers * table.rows, least_strip * style.threads),
       less(least_split_work, nest.elements()), less(least_piece * style.threads, table.columns)});

  // Beyond the cache, a pass saved is worth the arithmetic.
  Nest merged = nest;
  merged.table = merge_passes(table);
  offers.add("streamed split columns", columns, merged, offers.streaming(split, nest, row_index()),
             is_narrow);
  Style small = split;
  small.prefetches = false;
  offers.add("small split columns", columns, nest, small,
             both(is_narrow, less_equal(nest.elements(), own_cache_elements * style.threads)));
  offers.add("split columns", columns, nest, split, is_narrow);
  offers.add("streamed columns", columns, merged, offers.streaming(style, nest, row_index()));
  offers.add("columns", columns, nest, style);

  Style any = offers.vectors(table.rows);
  any.wide_sums = true;
  offers.add("any columns", columns, nest, any);
}

void offer_both_ways(Offers& offers, const Formula& across_formula) {
  const Nest across = across_rows(across_formula);
  const Nest nest = along_rows(offers.dense());
  const Table& table = nest.table;
  const std::vector<Pass>& passes = across.table.passes;
  if (nest.segments != 1 || !nest.breaks.empty() || across.outers != 1 ||
      table.rows != across.table.columns || table.columns != across.table.rows ||
      passes.size() != 1 || !passes[0].writes.empty() || !is_regular(table, column_index()) ||
      !is_regular(across.table, row_index())) {
    return;
  }

  const Offers::Build build = [across](const Nest& along, const Style& style) {
    return both_ways(along, across, style);
  };
  Style style = offers.vectors(table.columns);
  style.wide_sums = true;
  style.condition = sym::all_of({equal(dense_flag(), 1), less(0, table.columns),
                                 less_equal(least_crossed_rows * style.threads, table.rows)});
  offers.add("streamed both ways", build, nest, offers.streaming(style, nest, column_index()));
  offers.add("both ways", build, nest, style);
}

}  // namespace braze::schedule::cpu
