// Groups with no reduction, on a GPU. The whole domain is one row, cut into a piece for each block,
// unless something is read transposed.
#include <algorithm>

#include "schedule/formula/unroll.h"
#include "schedule/gpu/general.h"
#include "schedule/pointwise/gpu_kernels.h"
#include "schedule/pointwise/rules.h"

namespace braze::schedule {
namespace {

/// One 16-byte access a thread is enough for a full unit to keep memory busy.
constexpr int block_threads = 256;

/// Of a thread, so that a block needs no more than the 48 KB that most GPUs allow.
constexpr int most_staged_bytes = 384;

/// A warp's two vectors for each thread.
constexpr int longest_broken_row = 512;

/// Without vectors, it takes more accesses to do the same.
constexpr int elements_per_thread = 8;

/// A side of a transposed tile is a 128-byte line of 16-bit elements.
constexpr int tile_side = 64;
constexpr int tile_threads = 512;
/// A narrower tensor would leave most of each tile empty, and the cache serves its strided reads
/// well enough.
constexpr int least_transposed_side = 12;

/// On an H100, runs of so many f16 took 32 us in plain vectors, and 50 unrolled.
constexpr int whole_run = 4;

/// A block of an outer product. With so many rows, a thread loads a fraction of what it stores.
constexpr int outer_threads = 128;
constexpr int outer_rows = 16;

void offer_row_pieces(Offers& offers, const std::string& name, const SharedTable& table,
                      const Tiling& tiling, int steps) {
  offers.add(name, table, tiling,
             [steps](const auto&... arguments) { return row_pieces(arguments..., steps); });
}

Tiling in_blocks(Tiling tiling, int unroll, int threads = block_threads) {
  tiling.threads = threads;
  tiling.team = {threads};
  tiling.unroll = unroll;
  return tiling;
}

Lanes widest_lanes(const Table& table, const device::Target& target) {
  return {column_index(), natural_lanes(table, column_index(), target.vector_bytes)};
}

/// The table whose rows end with the axis along which the most reads run, if any does.
SharedTable transposed_table(const Formula& formula) {
  SharedTable best;
  std::size_t most = 0;
  for (std::size_t row_axes = 1; row_axes < formula.axes.size(); ++row_axes) {
    const auto runs_down = [&](const Term& term) {
      const auto* read = term.as<Read>();
      return read != nullptr &&
             Lanes{formula.axes[row_axes - 1].index, 2}.consecutive(read->offset) != 0 &&
             mentions(read->offset, formula.axes.back().index);
    };
    if (std::ranges::any_of(formula.terms, runs_down)) {
      const SharedTable table = share(by_position(formula, row_axes));
      if (const std::size_t count = reads_down_rows(*table).size(); count > most) {
        most = count;
        best = table;
      }
    }
  }
  return best;
}

void offer_transposed(Offers& offers, const SharedTable& table) {
  const int threads = std::max(block_of(tile_threads, offers.target()), tile_side);
  const Lanes along = widest_lanes(*table, offers.target());
  const Lanes down{row_index(), along.count};

  std::vector<Expr> is_wide = {less_equal(least_transposed_side, table->columns),
                               less_equal(least_transposed_side, table->rows)};
  std::vector<Expr> is_whole = {along.best_case(*table), divisible(table->columns, along.count),
                                divisible(table->rows, along.count)};
  // One read with long lines is worth the tiles, whatever the others are like.
  std::vector<Expr> has_long_lines;
  for (const TermId id : reads_down_rows(*table)) {
    const Expr& offset = table->formula[id].as<Read>()->offset;
    is_whole.push_back(down.contiguous(offset));
    const auto step = along.step_of(offset);
    has_long_lines.push_back(step ? less_equal(least_transposed_side, step->size) : 1);
  }
  is_wide.push_back(any_of(has_long_lines));

  for (const Tiling& tiling :
       {where(tuned(*table, along), all_of(is_whole)), tuned(*table, {column_index()})}) {
    offers.add("transposed tiles", table, in_blocks(where(tiling, all_of(is_wide)), 1, threads),
               [](const Table& table, const Tiling& tiling, const auto&) {
                 return transposed_tiles(table, tiling, tile_side);
               });
  }
}

/// As in all distances between two sets of points, where each thread would otherwise load more from
/// the cache than it stores.
void offer_outer_product(Offers& offers, const Formula& formula, const Expr& condition) {
  if (formula.axes.size() < 2) {
    return;
  }
  const SharedTable table = share(by_position(formula, formula.axes.size() - 1));
  std::size_t reread = 0;
  for (const TermId id : reads_of_every_row(*table)) {
    reread += size_of(table->formula[id].type);
  }
  std::size_t moved = 0;
  for (TermId id = 0; id < std::ssize(table->formula.terms); ++id) {
    moved += is_streamed(*table, id) ? size_of(table->formula[id].type) : 0;
  }
  for (const Write& write : formula.writes) {
    moved += size_of(formula.buffers[write.buffer]);
  }
  if (reread <= moved) {
    return;
  }

  const Lanes lanes = widest_lanes(*table, offers.target());
  const Tiling tiling = in_blocks(tuned(*table, lanes), 1, outer_threads);
  const Expr fits = sym::all_of({lanes.best_case(*table), divisible(table->columns, lanes.count),
                                 less_equal(outer_threads * lanes.count, table->columns)});
  offers.add("outer product", table, where(tiling, both(condition, fits)),
             [](const auto&... arguments) { return down_rows(arguments..., outer_rows); });
}

/// Whether it concatenates along its last axis.
bool has_parts(const Formula& formula) {
  return std::ranges::any_of(formula.terms, [&](const Term& term) {
    const auto* read = term.as<Read>();
    return read != nullptr && mentions(read->condition, formula.axes.back().index);
  });
}

/// The whole domain is one row. `prefix` goes before the names.
void offer_vectors(Offers& offers, const std::string& prefix, const Formula& formula,
                   const SharedTable& flat, const Expr& condition) {
  const Lanes lanes = widest_lanes(*flat, offers.target());
  const Expr best_case = lanes.best_case(*flat);
  const Tiling vectors = where(tuned(*flat, lanes), condition);
  const Tiling whole = where(vectors, best_case);
  if (const int bytes = interleaved_bytes(*flat, lanes.count, offers.target());
      0 < bytes && bytes <= most_staged_bytes) {
    offers.add(prefix + "staged vectors", flat, in_blocks(whole, 1, block_threads / 2),
               staged_vectors);
  }
  offer_row_pieces(offers, prefix + "vectors", flat,
                   in_blocks(whole, 1, block_of(block_threads, offers.target())), 1);
  if (best_case == 1) {
    return;
  }

  // Parts that are shorter than a warp's run would break a vector in every warp.
  for (Lanes narrow = lanes; has_parts(formula) && (narrow.count /= 2) > 1;) {
    const Expr suits = sym::all_of({condition, narrow.best_case(*flat),
                                    less_equal(formula.axes.back().extent, longest_broken_row)});
    offer_row_pieces(offers, prefix + "narrow vectors", flat,
                     in_blocks(where(tuned(*flat, narrow), suits), lanes.count / narrow.count,
                               block_threads / 2),
                     1);
  }

  Tiling broken = in_blocks(vectors, 2, block_threads / 2);
  broken.finds_breaks = true;
  if (const Expr& period = formula.axes.back().extent; less_equal(lanes.count, period) != 0) {
    broken = where(broken, less_equal(lanes.count, period));
    broken.lanes.period = period;
  }
  offer_row_pieces(offers, prefix + "broken vectors", flat, broken, 1);
}

/// Whether each read is the table's own element, or the same for a whole row.
bool reads_in_order(const Table& table) {
  return std::ranges::all_of(table.formula.terms, [&](const Term& term) {
    const auto* read = term.as<Read>();
    return read == nullptr || !mentions(read->offset, column_index()) ||
           read->offset == column_index() ||
           read->offset == row_index() * table.columns + column_index();
  });
}

/// Whether it moves runs that plain vectors take as they are, as in cutting a picture into patches.
bool moves_whole_runs(const Formula& formula) {
  if (formula.reduces() || formula.axes.empty() || formula.axes.back().extent != whole_run) {
    return false;
  }
  const Lanes pair{formula.axes.back().index, 2};
  return std::ranges::all_of(formula.terms, [&](const Term& term) {
    const auto* read = term.as<Read>();
    return read == nullptr || (read->condition == 1 && pair.consecutive(read->offset) == 1);
  });
}

}  // namespace

void offer_unrolled(Offers& offers, const Formula& dense) {
  if (moves_whole_runs(dense)) {
    return;
  }

  const auto offer = [&](const Formula& formula, const Expr& condition) {
    if (const std::optional<Formula> unrolled = unroll_short_axes(formula)) {
      offer_outer_product(offers, *unrolled, condition);
      offer_vectors(offers, "unrolled ", *unrolled, share(by_position(*unrolled, 0)), condition);
    }
  };

  // Short rows that lie in order are staged as well, at any length.
  if (const std::vector<Shortened> all = with_short_axes(dense);
      !all.empty() && dense.reduces() && !reads_in_order(by_reduction(dense))) {
    for (const auto& [formula, condition] : all) {
      offer(formula, condition);
    }
  }
  offer(dense, 1);
}

void offer_pointwise(Offers& offers, const Formula& dense, const Formula& strided) {
  offer_unrolled(offers, dense);
  if (const SharedTable transposed = transposed_table(dense)) {
    offer_transposed(offers, transposed);
  }

  const device::Target& target = offers.target();
  const SharedTable flat = share(by_position(dense, 0));
  offer_vectors(offers, "", dense, flat, 1);

  Lanes lanes = widest_lanes(*flat, target);
  lanes.aligned_inputs = false;
  Tiling uneven = in_blocks(tuned(*flat, lanes), 2, block_threads / 2);
  uneven.finds_breaks = true;
  offer_row_pieces(offers, "shifted vectors", flat, uneven, 1);

  offer_row_pieces(offers, "elements", flat,
                   in_blocks(tuned(*flat, {column_index()}), elements_per_thread), 1);
  if (const std::optional<Sliced> sliced = as_sliced(strided)) {
    const SharedTable table = share(by_position(sliced->formula, 0));
    offer_row_pieces(offers, "sliced vectors", table,
                     in_blocks(in_whole_vectors(*table, column_index(), *sliced, target), 1), 1);
  }
  offer_general(offers, by_position(strided, 0), column_index());
}

Variant horizontal_variant(const std::vector<Formula>& dense, const device::Target& target) {
  auto tables = std::make_shared<std::vector<Table>>();
  std::vector<Tiling> tilings;
  Expr condition = 1;
  for (const Formula& formula : dense) {
    const Table& flat = tables->emplace_back(by_position(formula, 0));
    const Lanes lanes = widest_lanes(flat, target);
    tilings.push_back(in_blocks(tuned(flat, lanes), 1));
    condition = sym::all_of({condition, tilings.back().condition, lanes.best_case(flat)});
  }
  tilings[0].condition = condition;
  return {"horizontal", condition, [=] { return horizontal_kernel(*tables, tilings, target); }};
}

}  // namespace braze::schedule
