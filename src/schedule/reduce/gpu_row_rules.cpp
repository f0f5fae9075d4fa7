// Reductions along the innermost axis, on a GPU.
//
// Wherever it can, a row is read once and stays on the chip: in a team's registers, or in the
// shared memory of a cluster. A longer one is read in each pass, and few long rows are split among
// blocks.
#include <algorithm>
#include <array>
#include <bit>

#include "schedule/formula/merge_passes.h"
#include "schedule/gpu/general.h"
#include "schedule/reduce/gpu_kernels.h"
#include "schedule/reduce/rules.h"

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
constexpr auto narrow_shapes =
    std::to_array<Shape>({{1, 1}, {1, 2}, {2, 2}, {4, 2}, {4, 4}, {8, 4}});
constexpr auto resident_shapes = std::to_array<Shape>(
    {{16, 4}, {32, 3}, {32, 4}, {64, 3}, {64, 4}, {128, 3}, {128, 4}, {256, 3}, {256, 4}});

/// With few rows, what counts is how long one takes, so it gets as many threads as it can use.
constexpr auto quick_shapes =
    std::to_array<Shape>({{128, 1}, {256, 1}, {512, 1}, {512, 2}, {512, 4}});

/// For short rows in a small table, an element at a time.
constexpr auto small_shapes = std::to_array<Shape>({{8, 8}, {32, 8}});
constexpr int small_table = 1 << 20;

/// For short rows that go through shared memory, and what a block may have there.
constexpr auto staged_shapes =
    std::to_array<Shape>({{1, 2}, {1, 4}, {1, 8}, {2, 6}, {2, 8}, {4, 6}, {4, 8}, {8, 6}});
constexpr int staged_threads = 128;
constexpr int staged_block_bytes = 16 << 10;

/// For rows with gaps between them, which are rare enough to make do with fewer shapes.
constexpr auto sliced_shapes =
    std::to_array<Shape>({{4, 2}, {8, 2}, {16, 4}, {32, 4}, {128, 4}, {256, 4}});

/// For rows in segments that whole vectors do not fit. Narrow loads need more of them in flight.
constexpr auto segment_shapes = std::to_array<Shape>({{8, 8}, {32, 8}, {128, 8}, {256, 16}});

constexpr Shape streaming_shape = {256, 4};

/// Beside its piece of a row, a block needs a kilobyte for the driver and less for its partial
/// results.
constexpr std::int64_t reserved_shared_bytes = 2 << 10;
/// An OpenCL device that is a CPU offers megabytes, which are not worth filling.
constexpr std::int64_t most_piece_bytes = 128 << 10;

/// A row shorter than this is left to one thread.
constexpr int tiny_row = 8;

/// Splitting costs two more launches a pass, about as long as a block takes over this many steps.
constexpr int least_split_steps = 8;

Tiling shaped(Tiling tiling, Shape shape, int least_threads = least_block_threads) {
  tiling.threads = std::max(shape.team, least_threads);
  tiling.team = {shape.team};
  tiling.unroll = shape.unroll;
  return tiling;
}

/// Whether a row has no more whole vectors than this.
Expr has_at_most(const Table& table, const Tiling& tiling, std::int64_t vectors) {
  return less(table.columns, (vectors + 1) * tiling.lanes.count);
}

Tiling in_one_step(const Table& table, const Tiling& tiling) {
  return where(tiling, has_at_most(table, tiling, tiling.step()));
}

/// Where there are too few rows to keep every compute unit's memory pipeline full.
void offer_split(Offers& offers, const std::string& name, const SharedTable& table,
                 const Tiling& tiling) {
  const int blocks = resident_blocks(tiling, offers.target());
  const Expr few = less_equal(table->rows, blocks / 4);
  const Expr is_long = less(least_split_steps * tiling.step() * tiling.lanes.count, table->columns);
  offer_split_rows(offers, name, table, where(tiling, both(few, is_long)),
                   blocks / max(table->rows, 1));
}

/// If no stream of memory runs along a whole row, as none does along one channel of a batch of
/// pictures: the offsets of those that run along its segments.
std::vector<Expr> segmented_offsets(const Table& table) {
  std::vector<Expr> offsets = streamed_offsets(table);
  std::erase_if(offsets, [](const Expr& offset) {
    const std::optional<Lanes::Step> step = Lanes{column_index(), 2}.step_of(offset);
    return !step || step->size != 1;
  });
  const auto wraps = [](const Expr& offset) {
    return mentions(offset - column_index(), column_index());
  };
  return std::ranges::all_of(offsets, wraps) ? offsets : std::vector<Expr>();
}

class RowRules {
 public:
  RowRules(Offers& offers, const Formula& dense)
      : offers_(offers),
        target_(offers.target()),
        table_(share(by_reduction(dense))),
        merged_(share(merge_passes(*table_))),
        lanes_{column_index(), natural_lanes(*table_, column_index(), target_.vector_bytes)},
        segmented_(segmented_offsets(*table_)) {}

  void offer() {
    const Tiling scalars = tuned(*table_, {column_index()});
    const Expr best_case = are_whole(lanes_);
    const Tiling aligned = where(tuned(*table_, lanes_.with_period(*table_)), best_case);

    const Tiling small = where(scalars, less_equal(table_->rows * table_->columns, small_table));
    offer_resident("small", small, small_shapes, Kept::registers_at_once);
    offer_quick(aligned);

    offer_resident("aligned", aligned, narrow_shapes);
    offer_staged();
    offer_resident("tiny", scalars, std::array{Shape{1, tiny_row - 1}});
    offer_resident("aligned", aligned, resident_shapes);
    offer_long("aligned", aligned);

    if (segmented_.empty()) {
      offer_ragged(best_case == 1);
    } else {
      offer_segmented();
    }
  }

 private:
  Expr are_whole(const Lanes& lanes) const {
    std::vector<Expr> needs = {lanes.best_case(*table_), divisible(table_->columns, lanes.count)};
    for (const Expr& offset : segmented_) {
      needs.push_back(lanes.consecutive(offset));
    }
    return all_of(needs);
  }

  void offer_ragged(bool only_shifted) {
    const auto offer = [&](const std::string& name, const Lanes& lanes) {
      offer_resident(name, tuned(*table_, lanes), std::span(narrow_shapes).last(3));
      offer_resident(name, tuned(*table_, lanes), resident_shapes);
      offer_long(name, tuned(*table_, lanes));
    };
    Lanes ragged = following_memory(*table_, lanes_.count);
    if (!only_shifted) {
      offer("ragged", ragged.with_period(*table_));
    }
    ragged.aligned_inputs = false;
    offer("shifted", ragged);
  }

  void offer_segmented() {
    if (const Lanes half{column_index(), lanes_.count / 2}; half.count > 1) {
      const Tiling narrow = where(tuned(*table_, half), are_whole(half));
      offer_resident("narrow", narrow, std::span(segment_shapes).first(3));
      offer_long("narrow", narrow, 2 * streaming_shape.unroll);
    }
    const Tiling scalars = tuned(*table_, {column_index()});
    offer_resident("elements", scalars, segment_shapes);
    offer_long("elements", scalars, segment_shapes.back().unroll);
  }

  void offer_resident(const std::string& name, const Tiling& base, std::span<const Shape> shapes,
                      Kept kept = Kept::registers) {
    for (Shape shape : shapes) {
      // With one load a thread, the smallest blocks would be limited by the rate at which blocks
      // are launched.
      const int threads = least_block_threads * (shape.unroll == 1 ? 2 : 1);
      offer_whole_rows(offers_, name, table_, in_one_step(*table_, shaped(base, shape, threads)),
                       kept);
    }
  }

  void offer_quick(const Tiling& aligned) {
    const int threads = target_.compute_units * target_.max_unit_threads / 2;
    const Expr is_long = less(
        narrow_shapes.back().team * narrow_shapes.back().unroll * lanes_.count, table_->columns);
    for (const Shape shape : quick_shapes) {
      const Expr few = less_equal(table_->rows, threads / (shape.team * shape.unroll));
      offer_resident("quick", where(aligned, both(few, is_long)), {&shape, 1},
                     Kept::registers_at_once);
    }
  }

  void offer_staged() {
    const int bytes = staged_bytes(*table_);
    Tiling base = where(tuned(*table_, lanes_), less(0, table_->columns));
    base.lanes = {column_index()};
    for (Shape shape : staged_shapes) {
      const Tiling tiling = in_one_step(*table_, shaped(base, shape, staged_threads));
      const int rows_each =
          std::max(staged_block_bytes / (tiling.threads * shape.unroll * std::max(bytes, 4)), 1);
      if (bytes != 0) {
        offers_.add("staged", table_, tiling,
                    [rows_each, lanes = lanes_.count](const auto&... arguments) {
                      return staged_rows(arguments..., lanes, rows_each);
                    });
      }
    }
  }

  void offer_long(const std::string& name, const Tiling& base,
                  int unroll = streaming_shape.unroll) {
    const Tiling tiling =
        where(shaped(base, {streaming_shape.team, unroll}), less(0, merged_->columns));
    const int largest = static_cast<int>(std::bit_floor<unsigned>(target_.max_cluster_blocks));

    // Few rows are spread over as many units as they can be.
    for (int blocks = largest; blocks > 1 && blocks >= largest / 2; blocks /= 2) {
      const Expr few = less_equal(merged_->rows * blocks, 2 * target_.compute_units);
      offer_shared(name, where(tiling, few), blocks, 3);
    }

    // A unit is busy only if its shared memory is nearly full of pieces. Aligned rows take less
    // arithmetic, and do well enough with fewer sizes.
    if (kept_stream_bytes(*merged_) != 0) {
      for (int blocks = 1; blocks <= largest; blocks *= 2) {
        const bool is_ragged = base.lanes.shift != 0;
        if (is_ragged || blocks <= 2) {
          offer_shared(name, tiling, blocks, 4);
        }
        if (is_ragged || blocks >= std::min(largest, 2)) {
          offer_shared(name, tiling, blocks, 3);
        }
      }
      // Narrow loads would leave its few blocks waiting.
      if (tiling.lanes.count == lanes_.count) {
        offer_partly_shared(name, tiling, largest);
      }
    }
    offer_split(offers_, name + " split", merged_, tiling);
    offer_whole_rows(offers_, name + " streaming", merged_, tiling, Kept::nothing);
  }

  /// The vectors of a row that a block can keep, in whole 128-byte lines.
  int piece_vectors(const Tiling& tiling) const {
    const std::int64_t unit = std::max(target_.unit_shared_bytes, target_.block_shared_bytes);
    const std::int64_t bytes =
        std::min({unit / tiling.resident_blocks, target_.block_shared_bytes, most_piece_bytes}) -
        reserved_shared_bytes;
    const int each = std::max(kept_stream_bytes(*merged_) * lanes_.count, target_.vector_bytes);
    return static_cast<int>(std::max<std::int64_t>(bytes / each / 8, 1) * 8) *
           (lanes_.count / tiling.lanes.count);
  }

  void offer_shared(const std::string& name, Tiling tiling, int cluster, int blocks_in_unit) {
    tiling.cluster = cluster;
    tiling.resident_blocks = blocks_in_unit;
    tiling.kept_vectors = piece_vectors(tiling);
    const Expr fits = has_at_most(*merged_, tiling, std::int64_t{cluster} * tiling.kept_vectors);
    offer_whole_rows(offers_, name + " shared", merged_, where(tiling, fits),
                     kept_stream_bytes(*merged_) != 0 ? Kept::streams : Kept::nothing);
  }

  /// Two blocks fill a unit, so that one loads while the other stores. Splitting does better once
  /// less than a third of the row stays, or if the rows would leave half of the units idle.
  void offer_partly_shared(const std::string& name, const Tiling& base, int cluster) {
    Tiling tiling = shaped(base, {2 * streaming_shape.team, streaming_shape.unroll});
    tiling.cluster = cluster;
    tiling.resident_blocks = 2;
    tiling.kept_vectors = piece_vectors(tiling);

    const Expr is_worthwhile =
        both(has_at_most(*merged_, tiling, std::int64_t{3} * cluster * tiling.kept_vectors),
             less_equal(target_.compute_units / 2, merged_->rows * cluster));
    offer_whole_rows(offers_, name + " partly shared", merged_, where(tiling, is_worthwhile),
                     Kept::part_of_streams);
  }

  Offers& offers_;
  const device::Target& target_;
  const SharedTable table_;
  /// The table with as few passes as it can have, for rows that are not in registers.
  const SharedTable merged_;
  const Lanes lanes_;
  const std::vector<Expr> segmented_;
};

void offer_sliced(Offers& offers, const Sliced& sliced) {
  const SharedTable table = share(by_reduction(sliced.formula));
  const Tiling base = in_whole_vectors(*table, column_index(), sliced, offers.target());
  for (const Shape shape : sliced_shapes) {
    offer_whole_rows(offers, "sliced", table, in_one_step(*table, shaped(base, shape)),
                     Kept::registers);
  }

  const SharedTable merged = share(merge_passes(*table));
  const Tiling tiling = where(shaped(base, streaming_shape), less(0, merged->columns));
  offer_split(offers, "sliced split", merged, tiling);
  offer_whole_rows(offers, "sliced streaming", merged, tiling, Kept::nothing);
}

/// Single elements, at the sizes at which a fixed shape is faster than the general variant.
void offer_strided(Offers& offers, const SharedTable& table) {
  constexpr int unroll = 8;
  offer_split(offers, "strided split", table, shaped({}, {streaming_shape.team, unroll}));
  // The larger the team, the more of each sector that one of its loads uses.
  for (const auto& [team, steps] : {std::pair(4, 2), std::pair(16, 1)}) {
    const Expr suits =
        both(less(unroll, table->columns), less_equal(table->columns, steps * team * unroll));
    offer_whole_rows(offers, "strided", table, where(shaped({}, {team, unroll}), suits),
                     Kept::nothing);
  }
}

}  // namespace

void offer_rows(Offers& offers, const Formula& dense, const Formula& strided) {
  RowRules(offers, dense).offer();
  if (const std::optional<Sliced> sliced = as_sliced(strided)) {
    offer_sliced(offers, *sliced);
  }

  const SharedTable any = share(merge_passes(by_reduction(strided)));
  offer_strided(offers, any);
  offer_general(offers, *any, column_index());
}

void offer_both_ways(Offers& offers, const Formula& along, const Formula& across) {
  constexpr auto shapes =
      std::to_array<Shape>({{32, 1}, {32, 2}, {64, 2}, {128, 2}, {256, 2}, {512, 2}});
  // For rows of which those would not fit in registers: half the lanes, and so fewer elements.
  constexpr auto lean_shapes = std::to_array<Shape>(
      {{32, 2}, {32, 3}, {64, 2}, {64, 3}, {128, 2}, {128, 3}, {256, 3}, {512, 2}, {512, 4}});
  constexpr std::size_t most_vector_bytes = 48;
  // A unit has registers for this many threads of 128, which the sums and the next row take.
  const int unit_threads = 512;

  const SharedTable rows = share(by_reduction(along));
  const SharedTable columns = share(merge_passes(by_reduction(across)));
  if (columns->passes.size() != 1 || !columns->passes[0].writes.empty() ||
      std::ranges::any_of(columns->passes[0].reductions, searches, &Reduction::reducer)) {
    return;
  }

  const device::Target& target = offers.target();
  Lanes lanes{column_index(), natural_lanes(*rows, column_index(), target.vector_bytes)};
  std::size_t bytes = 0;
  for (TermId id = 0; id < std::ssize(rows->formula.terms); ++id) {
    bytes += is_streamed(*rows, id) ? size_of(rows->formula[id].type) : 0;
  }
  const bool is_lean = lanes.count > 1 && bytes * lanes.count > most_vector_bytes;
  lanes.count /= is_lean ? 2 : 1;

  const Tiling aligned = where(tuned(*rows, lanes),
                               both(lanes.best_case(*rows), divisible(rows->columns, lanes.count)));
  std::vector<Tiling> bases = {aligned};
  // Rows that are a multiple of the lanes apart then start equally far from an aligned address.
  if (const Lanes ragged = following_memory(*rows, lanes.count);
      ragged.shift == row_index() * rows->columns) {
    bases.push_back(tuned(*rows, ragged));
  }

  for (const Tiling& base : bases) {
    for (const Shape shape : is_lean ? std::span<const Shape>(lean_shapes) : shapes) {
      Tiling tiling = in_one_step(*rows, shaped(base, shape, unit_threads / 2));
      tiling = where(tiling, sym::all_of({less(8 * lanes.count, rows->columns), less(0, rows->rows),
                                          tuned(*columns, lanes).condition}));
      tiling.resident_blocks = std::max(unit_threads / tiling.threads, 1);
      const Expr wanted = ceil_div(rows->rows, tiling.threads / shape.team * lanes.count);
      const Expr blocks =
          min(wanted, std::max(target.compute_units * tiling.resident_blocks / lanes.count, 1)) *
          lanes.count;
      offers.add("both ways", rows, tiling,
                 [columns, blocks](const Table& rows, const Tiling& tiling, const auto& target) {
                   return both_ways(rows, *columns, tiling, target, blocks);
                 });
    }
  }
}

}  // namespace braze::schedule
