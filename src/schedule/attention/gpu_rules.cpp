// The variants of attention on a GPU. The tilings were measured on an H100.
#include <algorithm>
#include <bit>

#include "base/format.h"
#include "base/rounding.h"
#include "loops/matrix_instruction.h"
#include "schedule/attention/gpu_parts.h"
#include "schedule/attention/gpu_row.h"
#include "schedule/formula/indexing.h"

namespace braze::schedule::attention {
namespace {

/// A warp's share of a matrix instruction, and a warpgroup's.
constexpr int warp_rows = 16;
constexpr int group_rows = 64;
/// The columns of a tile for tensor cores are a multiple of this.
constexpr int column_step = 32;

/// A block with no more columns than this is done before a second launch could help.
constexpr int most_unsplit_columns = 512;
/// The same, for the steps of a single row or of register tiles. Each takes a microsecond or more.
constexpr int most_unsplit_steps = 3;
constexpr int most_pieces = 64;
/// The warps of register tiles that keep a compute unit busy.
constexpr int busy_warps = 8;
/// With more, a register tile's idle rows cost less than reading the columns again for each row.
constexpr int most_single_rows = 8;
/// Without shuffles, each thread of a single row passes its sums through shared memory, twice.
constexpr int single_row_shared_bytes = 32 << 10;

/// Besides what a tiling counts: signals, alignment, and the few bytes that NVIDIA's OpenCL takes.
constexpr int spare_shared_bytes = 256;
/// What NVIDIA's driver takes for each block.
constexpr int reserved_shared_bytes = 1024;
/// The threads of the survey's blocks and of the merge's.
constexpr int usual_threads = 256;
/// Those of an NVIDIA multiprocessor, which leave a thread 64 sums and more.
constexpr int ample_registers = 65536;

class Rules {
 public:
  explicit Rules(const std::shared_ptr<const Problem>& problem) : problem_(problem) {
    for (const auto& [rows, columns] : layout_.products) {
      matrices_.insert(matrices_.end(), {rows, columns});
    }
    for (std::size_t i = 0; i < layout_.values.size(); ++i) {
      matrices_.insert(matrices_.end(), {layout_.values[i], layout_.results[i]});
      sums_ += static_cast<int>(round_up(layout_.values[i].size, warp_rows));
    }
  }

  std::vector<Variant> offer_all() && {
    Tiling usual = instruction_ != nullptr ? small_tensor_cores() : register_tiles(true);
    offer_single_rows();
    if (instruction_ != nullptr && has_warpgroups()) {
      offer_warpgroups();
    } else if (instruction_ == nullptr) {
      offer_stored_parts();
      offer_short_tiles(usual);
      offer_copied_parts();
      offer_pieces("", usual, 1);
      offer_long_rows(usual);
    } else {
      offer_pieces("", usual, 1);
      offer_long_rows(usual);
    }
    if (offer("packed", usual, 1)) {
      std::for_each(variants_.begin(), variants_.end() - 1,
                    [](Variant& each) { each.is_slow_to_compile = true; });
      variants_.back().is_fallback = true;
    }

    Tiling general = register_tiles(false);
    general.index_type = i64;
    general.most_blocks = static_cast<int>(std::min<std::int64_t>(target_.max_grid[0], INT32_MAX));
    if (instruction_ != nullptr) {
      usual.is_aligned = false;
      // As for MobileViT's heads of 36 and 60.
      if (const int lanes = problem_->vector_lanes() / 2; !has_sizes_in_multiples_of(2 * lanes)) {
        Tiling narrow = usual;
        narrow.narrow_lanes = lanes;
        offer("narrow vectors", narrow, 1, is_aligned(lanes));
      }
      offer("unaligned", usual, 1);
    }
    add("general", general, 1);
    return std::move(variants_);
  }

 private:
  const device::MatrixInstruction* instruction_for(DType type) const {
    const auto found =
        std::ranges::find(target_.matrix_instructions, type, &device::MatrixInstruction::operands);
    return found != target_.matrix_instructions.end() && is_half(type) ? &*found : nullptr;
  }

  bool has_warpgroups() const {
    return std::ranges::any_of(target_.matrix_instructions,
                               [](const auto& each) { return each.warps > 1; });
  }

  bool fits(const Tiling& tiling) const {
    const std::int64_t bytes = shared_bytes(*problem_, tiling) + spare_shared_bytes;
    return tiling.scores.threads() <= target_.max_block_threads &&
           bytes <= target_.block_shared_bytes &&
           (tiling.resident_blocks <= 1 ||
            tiling.resident_blocks * (bytes + reserved_shared_bytes) <= target_.unit_shared_bytes);
  }

  /// With as many of the stages as fit. Those of the columns count for more.
  Tiling fitted(Tiling tiling) const {
    while (!fits(tiling) && tiling.stages > 1) {
      if (tiling.stages <= 2 && tiling.row_stages > 1) {
        --tiling.row_stages;
      } else if (tiling.stages <= 2 && tiling.resident_blocks > 1) {
        --tiling.resident_blocks;
      } else {
        --tiling.stages;
      }
    }
    return tiling;
  }

  Tiling on_tensor_cores(int rows, int columns, int warps) const {
    const bool has_parts = instruction_ == nullptr;
    return {.scores = loops::fragments_of(has_parts ? *instruction_for(part_type) : *instruction_,
                                          rows, columns, warps, 1),
            .uses_tensor_cores = true,
            .parts = has_parts ? parts_of_f32 : 1,
            .is_aligned = true};
  }

  /// The columns of a tile, where they and the sums are to take so many registers.
  int columns_within(int registers, int most) const {
    // A thread has a quarter of two rows. A softmax's weights take half as much room as its
    // products, and a gradient's take their place.
    const auto halves = static_cast<int>(2 * layout_.products.size() + (layout_.softmax ? 1 : 0));
    const int columns = 4 * (registers - sums_ / 2) / halves;
    return std::clamp(columns / column_step * column_step, column_step, most);
  }

  Tiling small_tensor_cores() const {
    Tiling tiling = on_tensor_cores(group_rows, columns_within(160, 64), group_rows / warp_rows);
    tiling.packs_heads = true;
    tiling.stages = 3;
    tiling.resident_blocks = 2;
    return fitted(tiling);
  }

  /// A warp of 4 by 8 threads has runs of up to 4 by 4. It takes the largest tile that fits.
  Tiling register_tiles(bool is_aligned, int most_rows = group_rows) const {
    const int most_sums = target_.unit_registers >= ample_registers && is_aligned ? 64 : 32;
    Tiling tiling;
    for (const auto& [rows, columns] :
         {std::pair(64, 32), {32, 32}, {16, 32}, {32, 16}, {16, 16}, {16, 8}, {8, 8}}) {
      const int across = 8;
      const int run = std::clamp(most_sums * across / sums_, 1, std::min(rows / 8, 4));
      const int down = static_cast<int>(std::bit_floor(static_cast<unsigned>(run)));
      tiling = fitted({.scores = {{rows / down / 4, 1, 4, down}, {1, 1, across, columns / across}},
                       .is_aligned = is_aligned,
                       .packs_heads = true});
      if (rows <= most_rows && fits(tiling) && tiling.scores.threads() <= usual_threads) {
        return tiling;
      }
    }
    tiling.scores.rows = {1, 1, 4, 2};
    return tiling;
  }

  Tiling of_groups(int groups, int columns, int resident_blocks) const {
    Tiling tiling = on_tensor_cores(groups * group_rows, columns, groups * group_rows / warp_rows);
    tiling.loads_views = true;
    tiling.overlaps = layout_.softmax.has_value();
    tiling.staggers = true;
    // Where tensor maps load the views, warps run apart, and each may take a branch of its own.
    tiling.speculates = target_.has_tensor_maps && tiling.overlaps && tiling.parts == 1 &&
                        !layout_.softmax->has_factor && !layout_.softmax->has_statistics;
    tiling.stages = 4;
    tiling.row_stages = 2;
    tiling.resident_blocks = resident_blocks;
    tiling = fitted(tiling);
    tiling.most_blocks = tiling.resident_blocks * target_.compute_units;
    return tiling;
  }

  bool has_sizes_in_multiples_of(int count) const {
    return std::ranges::all_of(matrices_,
                               [&](const HeadMatrix& matrix) { return matrix.size % count == 0; });
  }

  /// Tensor cores are quicker once the steps are many, since heads then share their loads.
  void offer_single_rows() {
    if (!layout_.softmax || !has_sizes_in_multiples_of(RowTiling::lanes) ||
        target_.max_block_threads < RowTiling::threads ||
        target_.block_shared_bytes < single_row_shared_bytes) {
      return;
    }
    RowTiling tiling(*problem_);
    const int units = target_.compute_units;
    const Expr rows = max(layout_.batch * layout_.heads * layout_.rows, 1);
    const Expr steps = ceil_div(layout_.columns, tiling.step_columns());
    tiling.condition = both(is_aligned(), is_narrow(rows));
    const Expr suits = instruction_ != nullptr
                           ? both(equal(layout_.rows, 1), less_equal(rows * steps, 2 * units))
                           : less_equal(layout_.rows, most_single_rows);

    const auto offer_if = [&](const char* name, const Expr& condition) {
      if (const Expr all = sym::all_of({tiling.condition, suits, condition}); all != 0) {
        variants_.push_back(
            {name, all, [problem = problem_, tiling] { return row_kernels(*problem, tiling); }});
      }
    };
    offer_if("attention single rows",
             sym::any_of({less_equal(steps, most_unsplit_steps), less(units, rows)}));
    tiling.pieces = max(min(min(2 * units / rows, steps), most_pieces), 2);
    offer_if("attention single rows split", 1);
  }

  /// Twice as many sums must fit a thread's registers.
  bool can_split() const {
    return problem_->type == f32 && instruction_for(part_type) != nullptr && sums_ <= 128 &&
           has_sizes_in_multiples_of(8);
  }

  /// To store the parts costs a pass over the matrices, which so many rows and columns repay.
  void offer_stored_parts() {
    if (!can_split() || !has_warpgroups() || !layout_.softmax) {
      return;
    }
    const int shortest = sums_ <= 32 ? 4 * group_rows : 2 * group_rows;
    const Expr suits = both(sym::less(shortest, min(layout_.rows, layout_.columns)),
                            sym::less_equal(Parts(*problem_, 0).scratch().count, max_narrow_span));
    // Small heads leave registers for wider tiles, which are a twentieth quicker if they are full.
    if (std::max<std::int64_t>(sums_, layout_.products[0].rows.size) <= 32) {
      offer_whole_rows("stored parts", of_groups(2, 128, 1),
                       both(suits, divisible(ceil_div(layout_.columns, 64), 2)));
    }
    offer_whole_rows("stored parts", of_groups(2, sums_ <= 64 ? 64 : 32, 1), suits);
  }

  /// Each block splits its own tiles.
  void offer_copied_parts() {
    if (!can_split()) {
      return;
    }
    const int columns = sums_ > 64 && layout_.softmax ? column_step / 2 : column_step;
    const auto of_rows = [&](int rows) {
      Tiling tiling = on_tensor_cores(rows, columns, group_rows / warp_rows);
      tiling.resident_blocks = 2;
      return fitted(tiling);
    };
    Tiling packed = of_rows(group_rows);
    packed.packs_heads = true;
    offer_pieces("parts ", packed, less(2 * group_rows, layout_.columns));

    // Where registers allow, a warp with more rows loads each column less often.
    const Tiling tall = of_rows(sums_ <= 32 ? 2 * group_rows : group_rows);
    offer_whole_rows(
        "long parts", tall,
        both(sym::less_equal(2 * group_rows, layout_.rows),
             sym::less_equal(2 * target_.compute_units, RowTiles(*problem_, tall).count())));
    offer("parts", packed, 1);
  }

  bool reads_for_each_score() const {
    return std::ranges::any_of(problem_->scores.table.formula.terms, [](const Term& term) {
      const auto* read = term.as<Read>();
      return read != nullptr && mentions(read->offset, row_index()) &&
             mentions(read->offset, column_index());
    });
  }

  /// Of one row, as far as positions tell.
  const ColumnRange& seen_range() const {
    const Scores& scores = problem_->scores;
    const bool has_soft_range = scores.survey && scores.survey->ceiling != -HUGE_VAL;
    return has_soft_range ? scores.survey->range : scores.visibility.possible;
  }

  bool follows_rows() const { return mentions(seen_range().begin + seen_range().end, row_index()); }

  /// The columns, or for a window those of a causal mask whose rows are as long on average.
  Expr reach() const {
    const auto& [begin, end] = seen_range();
    const bool is_window = mentions(begin, row_index()) && mentions(end, row_index());
    const Expr width = substitute(end - begin, {{row_index(), layout_.rows / 2}});
    return is_window && is_size(width) ? min(2 * width, layout_.columns) : layout_.columns;
  }

  /// As DeBERTa's biases are, whose places come from a table.
  bool has_lookups() const {
    const Table& table = problem_->scores.table;
    return std::ranges::any_of(table.formula.terms, [&](const Term& term) {
      return term.as<Check>() != nullptr && table.varies[term.operands[0]];
    });
  }

  /// The rows that the busiest compute unit takes.
  Expr work_of(const Tiling& tiling) const {
    return ceil_div(RowTiles(*problem_, tiling).count(), target_.compute_units) * tiling.rows();
  }

  /// They lose up to a tenth with a soft cap, with a mask for each score in memory, and where every
  /// tile must find its row maxes.
  bool suits_four_groups(bool is_light) const {
    const Scores& scores = problem_->scores;
    const bool is_costly =
        involves(scores.table.formula, scores.plain_weights[0], [](const Term& term) {
          return term.as<Apply>() != nullptr && term.as<Apply>()->is_approximate;
        });
    return of_groups(4, group_rows, 1).speculates && !is_costly && !has_lookups() &&
           !(is_light && reads_for_each_score());
  }

  /// With small heads, they are as quick as three on long rows. On short ones they are 6 to 14%
  /// quicker than single warpgroups, whose loads the cache can hardly keep up with. A causal mask
  /// leaves too much of their tiles empty below 2,048 columns.
  void offer_four_groups(const Expr& most_work) {
    const Tiling usual = of_groups(4, group_rows, 1);
    const Expr suits = both(less((follows_rows() ? 31 : 2) * group_rows, reach()),
                            less_equal(work_of(usual), most_work));

    // Narrower tiles may leave less empty, as with a ViT's 197 keys.
    const Tiling narrow = of_groups(4, 48, 1);
    const std::int64_t columns = layout_.columns.constant().value_or(0);
    const bool is_fuller =
        16 * round_up(columns, narrow.columns()) <= 15 * round_up(columns, usual.columns());
    offer_whole_rows("warpgroups", columns != 0 && is_fuller ? narrow : usual, suits);
  }

  /// Where one thread can load for all.
  void offer_warpgroups() {
    // Small heads spend most of their time in the softmax, which a third warpgroup helps to hide.
    const bool has_small_heads =
        sums_ <= 64 && layout_.softmax && layout_.products[0].rows.size <= 64;
    const bool is_light = has_small_heads && !layout_.softmax->has_factor &&
                          problem_->scores.plain_weights == problem_->scores.products;
    // Loads for each score need registers.
    const int most_columns =
        has_lookups() || (!layout_.softmax && reads_for_each_score()) ? 64 : 128;
    Tiling large = of_groups(is_light ? 3 : 2, columns_within(192, most_columns), 1);
    while (large.stages < 2 && large.columns() > column_step) {
      large = of_groups(is_light ? 3 : 2, large.columns() - column_step, 1);
    }
    Tiling medium = of_groups(1, columns_within(128, 64), sums_ <= 64 ? 3 : 2);

    Tiling one_row = medium;
    one_row.packs_heads = true;
    const Expr has_one_row =
        both(equal(layout_.rows, 1), problem_->sharing_heads <= group_rows ? 1 : 0);
    offer_pieces("one row ", one_row, has_one_row);
    offer("one row", one_row, has_one_row);
    offer_pieces("", small_tensor_cores(), 1);

    // Large tiles are a fifth quicker, where their rows exist and their last round is nearly full.
    // Short rows do not repay them, and a mask that follows the rows makes those shorter.
    const int short_row = sums_ > 128      ? group_rows
                          : !is_light      ? 2 * group_rows
                          : follows_rows() ? 32 * group_rows
                                           : 8 * group_rows;
    const Expr suits_large = both(less(short_row, has_small_heads ? reach() : layout_.columns),
                                  less_equal(5 * work_of(large), 6 * work_of(medium)));
    if (has_small_heads && suits_four_groups(is_light)) {
      offer_four_groups(select(suits_large, work_of(large), 17 * work_of(medium) / 16));
    }
    offer_whole_rows("warpgroups", large, suits_large);
    offer_whole_rows(
        "warpgroups", medium,
        both(sym::less_equal(group_rows / 2, layout_.rows),
             sym::any_of({less(target_.compute_units, RowTiles(*problem_, medium).count()),
                          less(2 * group_rows, layout_.columns)})));
  }

  /// Without warpgroups, a warp that has more rows loads each column less often.
  void offer_long_rows(Tiling tiling) {
    tiling.packs_heads = false;
    if (instruction_ != nullptr) {
      const int warps = sums_ <= 64 && layout_.softmax ? 4 : 8;
      tiling.scores = on_tensor_cores(2 * group_rows, tiling.columns(), warps).scores;
      tiling.resident_blocks = warps == 4 ? 2 : 1;
      tiling = fitted(tiling);
    }
    if (instruction_ != nullptr || problem_->scores.survey) {
      offer_whole_rows(
          "long", tiling,
          both(sym::less_equal(4 * group_rows, min(layout_.rows, layout_.columns)),
               sym::less_equal(2 * target_.compute_units, RowTiles(*problem_, tiling).count())));
    }
  }

  /// Without tensor cores a row costs as much whether it exists or not, and a block is slow.
  void offer_short_tiles(const Tiling& usual) {
    const Tiling tiling = register_tiles(true, warp_rows);
    if (tiling.rows() < usual.rows()) {
      const RowTiles rows(*problem_, usual);
      const Expr is_short =
          sym::less_equal(rows.rows, can_split() ? warp_rows : usual.rows() - warp_rows);
      offer_pieces("", tiling, is_short);
      offer("short", tiling,
            sym::any_of({is_short, both(less_equal(2 * rows.count(), target_.compute_units),
                                        less_equal(layout_.columns,
                                                   most_unsplit_steps * tiling.columns()))}));
    }
  }

  /// Few rows leave most units idle, unless their columns are cut into pieces.
  void offer_pieces(const std::string& prefix, Tiling tiling, const Expr& suits) {
    if (!layout_.softmax || target_.max_block_threads < usual_threads) {
      return;
    }
    const Expr items = max(RowTiles(*problem_, tiling).count(), 1);
    const bool is_quick = tiling.uses_tensor_cores && tiling.parts == 1;
    const int resident =
        std::max(is_quick ? tiling.resident_blocks : busy_warps / tiling.scores.rows.warps, 2);
    const Expr steps = ceil_div(layout_.columns, tiling.columns());
    const Expr shares = is_quick ? ceil_div(steps, 2) : steps;
    tiling.pieces = max(min(min(resident * target_.compute_units / items, shares), most_pieces), 2);
    // Long rows of parts are slow enough to repay two pieces.
    const Expr is_slow = tiling.parts > 1 ? less(2 * most_unsplit_columns, layout_.columns) : 0;
    offer(prefix + "split", tiling,
          sym::all_of({suits,
                       is_quick ? less(most_unsplit_columns, layout_.columns)
                                : less(most_unsplit_steps, steps),
                       less_equal(select(is_slow, 2, 4) * items,
                                  (is_quick ? 2 : resident) * target_.compute_units)}));
  }

  /// With the survey, and best where the formula's runs are aligned.
  void offer_whole_rows(const std::string& name, Tiling tiling, const Expr& suits) {
    tiling.surveys = problem_->scores.survey && target_.max_block_threads >= usual_threads;
    Expr has_runs = 1;
    const Lanes lanes{column_index(), tiling.scores.columns.run};
    for (const Term& term : problem_->scores.table.formula.terms) {
      const auto* read = term.as<Read>();
      if (read != nullptr && read->buffer >= 0 && lanes.contiguous(read->offset) != 0) {
        has_runs = both(has_runs, lanes.contiguous(read->offset));
      }
    }
    if (has_runs != 1) {
      offer(name + " with runs", tiling, suits, has_runs);
    }
    offer(name, tiling, suits);
  }

  Expr is_aligned() const { return is_aligned(problem_->vector_lanes()); }

  Expr is_aligned(int lanes) const {
    std::vector<Expr> needs = {equal(aligned_inputs(), 1), equal(aligned_outputs(), 1)};
    for (const HeadMatrix& matrix : matrices_) {
      for (const Expr& count :
           {Expr(matrix.size), matrix.first, matrix.batch, matrix.head, matrix.row}) {
        needs.push_back(divisible(count, lanes));
      }
    }
    return all_of(needs);
  }

  /// A view's strides are positive, but an axis that has none is left out of it.
  Expr has_views(const Tiling& tiling) const {
    std::vector<Expr> needs = {less(0, layout_.columns)};
    const auto add = [&](const HeadMatrix& matrix, const Expr& lines) {
      needs.insert(needs.end(), {sym::less_equal(0, matrix.batch), sym::less_equal(0, matrix.head),
                                 sym::any_of({less(0, matrix.row), equal(lines, 1)})});
    };
    for (const auto& [rows, columns] : layout_.products) {
      add(rows, layout_.rows);
      add(columns, layout_.columns);
      if (RowTiles(*problem_, tiling).group > 1) {
        needs.push_back(rows.group == 1 ? less(0, rows.head) : 0);
      }
    }
    std::ranges::for_each(layout_.values,
                          [&](const HeadMatrix& values) { add(values, layout_.columns); });
    return all_of(needs);
  }

  /// Whether 32-bit indices serve, and the grid has room for the items.
  Expr is_narrow(const Expr& items) const {
    std::vector<Expr> needs = {
        less_equal(items, std::min(target_.max_grid[0], max_narrow_span) / 2)};
    for (const Expr& span : problem_->scores.table.formula.spans) {
      needs.push_back(less_equal(span, max_narrow_span));
    }
    return all_of(needs);
  }

  /// With 32-bit indices. The kernel is chosen where it is right, and `suits` holds.
  bool offer(const std::string& name, Tiling tiling, const Expr& suits, const Expr& assumes = 1) {
    tiling.condition = sym::all_of({assumes, tiling.is_aligned ? is_aligned() : 1,
                                    tiling.loads_views ? has_views(tiling) : 1,
                                    is_narrow(RowTiles(*problem_, tiling).count())});
    const Expr condition = both(tiling.condition, suits);
    if (condition == 0 || !fits(tiling)) {
      return false;
    }
    add(braze::format("{} {}x{}", name, tiling.rows(), tiling.columns()), tiling, condition);
    return true;
  }

  void add(const std::string& name, const Tiling& tiling, const Expr& condition) {
    variants_.push_back({"attention " + name, condition,
                         [problem = problem_, tiling] { return gpu_kernels(*problem, tiling); }});
  }

  /// It outlives the rules, for as long as a variant may still be built.
  std::shared_ptr<const Problem> problem_;
  const graph::AttentionLayout& layout_ = problem_->layout;
  const device::Target& target_ = problem_->target;
  const device::MatrixInstruction* instruction_ = instruction_for(problem_->type);

  std::vector<HeadMatrix> matrices_;
  /// In one row.
  int sums_ = 0;
  std::vector<Variant> variants_;
};

}  // namespace

std::vector<Variant> gpu_variants(const std::shared_ptr<const Problem>& problem) {
  return Rules(problem).offer_all();
}

}  // namespace braze::schedule::attention
