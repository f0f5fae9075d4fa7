// Flash attention and its gradients on a GPU. A block keeps a tile of rows in shared memory, and
// the columns pass through a pipeline. Scores and weights never leave the threads' registers.
#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <functional>
#include <map>
#include <numbers>
#include <numeric>
#include <utility>

#include "base/dtype.h"
#include "base/rounding.h"
#include "schedule/attention/gpu_column_reads.h"
#include "schedule/attention/gpu_item.h"
#include "schedule/attention/gpu_parts.h"
#include "schedule/attention/gpu_pieces.h"

namespace braze::schedule::attention {
namespace {

using enum ScalarOp;
using loops::FragmentLayout;
using loops::TileLayout;

/// All 32 banks of shared memory.
constexpr int bank_row_bytes = 128;
/// The depth of a matrix instruction on 16-bit floats.
constexpr int depth_step = 16;

/// Probabilities up to this fit f16, and a shift up to this is rounded by less than they are.
constexpr double speculation_limit = 2048;
/// Scores that have jumped so often are likely to go on rising, as ALiBi's do.
constexpr int most_misses = 2;

/// Rows or columns of one matrix in shared memory, each as a row of the tile.
struct Tile {
  Tile(const Problem& problem, const Tiling& tiling, const HeadMatrix& matrix, int rows,
       bool is_values, bool is_split_later = false)
      : matrix(matrix),
        parts(is_split_later ? 1 : tiling.parts),
        element(parts > 1                  ? part_type
                : tiling.uses_tensor_cores ? problem.type
                                           : f32) {
    const loops::Spread& across = tiling.scores.columns;
    const auto size = static_cast<int>(matrix.size);
    if (tiling.uses_tensor_cores) {
      const int line = round_up(size, depth_step);
      const int bytes = line * static_cast<int>(size_of(element));
      layout = {.rows = rows, .columns = line, .swizzle = std::min(bytes & -bytes, bank_row_bytes)};
    } else if (is_values) {
      layout = {rows, round_up(size, across.threads * across.run)};
    } else {
      // Outer products read across the depth. With one more run in a line, the threads that store
      // across the lines meet different banks.
      layout = {rows, round_up(size, depth_step / 2), true, rows > depth_step ? across.run : 0};
    }
  }

  std::int64_t bytes() const {
    return parts * layout.elements() * static_cast<std::int64_t>(size_of(element));
  }

  HeadMatrix matrix;
  int parts;
  DType element;
  TileLayout layout{};
  /// Whether it is a step behind the others.
  bool is_late = false;
  /// One for each part.
  std::vector<BufferId> buffers;
};

/// Of all matrices. A gradient's values are also the columns of a product, and share their tile.
struct Tiles {
  Tiles(const Problem& problem, const Tiling& tiling) {
    for (const auto& [left, right] : problem.layout.products) {
      rows.emplace_back(
          problem, tiling, left, tiling.rows(), false,
          tiling.splits_tiles() || (tiling.parts > 1 && splits_queries_in_registers(problem)));
      columns.emplace_back(problem, tiling, right, tiling.columns(), false, tiling.splits_tiles());
    }
    for (const HeadMatrix& matrix : problem.layout.values) {
      const auto same = std::ranges::find(columns, matrix, &Tile::matrix);
      if (same != columns.end() && tiling.uses_tensor_cores && !tiling.overlaps) {
        values.push_back(same - columns.begin());
      } else {
        values.push_back(columns.size());
        columns.emplace_back(problem, tiling, matrix, tiling.columns(), true, tiling.splits_tiles())
            .is_late = tiling.overlaps;
      }
    }
  }

  /// The first of each are the products'.
  std::vector<Tile> rows;
  std::vector<Tile> columns;
  /// Positions among the columns.
  std::vector<std::size_t> values;
};

class ItemWriter {
 public:
  /// `parts` may be null.
  ItemWriter(Scope& scope, const Item& item, const Parts* parts)
      : scope_(scope), item_(item), parts_(parts) {}

  void run() && {
    start_sums();
    allocate_weights();
    column_reads_.allocate(builder_);
    builder_.pipeline(
        1, tiling_.row_stages,
        [&](const Expr& /*step*/) {
          for (Tile& tile : tiles_.rows) {
            for_each_part(tile, Parts::queries, std::bind_front(&ItemWriter::load_rows, this));
          }
        },
        [&](const Expr& /*step*/) {
          if (item_.left_out) {
            builder_.when(item_.left_out->exists, [&] { bound_left_out(); });
          }
          if (tiling_.splits_tiles()) {
            split_in_shared_memory(tiles_.rows);
          } else if (tiles_.rows[0].parts < tiling_.parts) {
            split_in_registers(tiles_.rows[0]);
          }
          walk_columns();
        });
    finish_item(scope_, item_, sums_);
  }

 private:
  int row_slots() const { return fragments_.rows.slots(); }

  Value number(double value, int lanes = 1) { return attention::number(builder_, value, lanes); }

  FragmentLayout layout_of(BufferId id) const { return *builder_.kernel().buffers[id].fragments; }

  BufferId per_row(const char* name, double value) {
    const BufferId id = builder_.allocate(name, loops::Space::local, f32, row_slots());
    builder_.store({id, 0}, number(value, row_slots()));
    return id;
  }

  /// Replaces each vector in one row of a fragment.
  void update(BufferId id, int row, const std::function<Value(Value)>& change) {
    const FragmentLayout layout = layout_of(id);
    for_each_vector(layout, [&](int slot, int lanes) {
      const loops::Access at = {id, layout.slot(row, slot)};
      builder_.store(at, change(builder_.load(at, lanes)));
    });
  }

  void start_sums() {
    for (const std::size_t values : tiles_.values) {
      FragmentLayout layout = fragments_;
      layout.columns.repeats =
          tiles_.columns[values].layout.columns / layout.columns.threads / layout.columns.run;
      sums_.values.push_back(builder_.allocate_fragments("sums", f32, layout));
      for (int row = 0; row < row_slots(); ++row) {
        update(sums_.values.back(), row, [&](Value old) { return number(0, old.type.lanes); });
      }
    }
    if (problem_.layout.softmax) {
      sums_.row_maxes = per_row("row_maxes", lowest_row_max);
      sums_.totals = per_row("totals", 0);
      sums_.largest_shifts = per_row("largest_shifts", 0);
    }
    if (item_.left_out) {
      sums_.highest_left_out = builder_.allocate("highest_left_out", loops::Space::local, f32, 1);
      builder_.store({*sums_.highest_left_out, 0}, number(-HUGE_VAL));
    }
    if (tiling_.speculates) {
      misses_ = builder_.allocate("misses", loops::Space::local, i32, 1);
      builder_.store({*misses_, 0}, builder_.index(0, i32));
    }

    for (int slot = 0; slot < row_slots(); ++slot) {
      const Item::Row row = item_.own_row(slot);
      Site& site = rows_.emplace_back(item_.scores->row(row.head, builder_.name(row.row)));
      std::ranges::for_each(formula_.table.passes[0].row_terms, [&](TermId id) { site[id]; });
    }
  }

  /// From the lengths of the thread's queries. Their first part is near enough.
  void bound_left_out() {
    const Tile& queries = tiles_.rows[0];
    const int threads = fragments_.columns.threads;
    const int lanes = queries.layout.column_major
                          ? 1
                          : std::gcd(queries.layout.columns / threads, problem_.vector_lanes());
    const Expr thread = loops::thread_index();

    std::vector<Value> squares;
    for (int row = 0; row < row_slots(); ++row) {
      Value all = number(0);
      for (int first = 0; first < queries.layout.columns; first += threads * lanes) {
        const Expr place = queries.layout.place(queries.element, fragments_.row_of(thread, row),
                                                first + thread % threads * lanes);
        const Value part = builder_.cast(builder_.load({queries.buffers[0], place}, lanes), f32);
        all = builder_.apply(add, {all, builder_.fold(add, builder_.apply(mul, {part, part}))});
      }
      squares.push_back(all);
    }

    const Value highest =
        builder_.fold(max, builder_.pack(across_rows(builder_, item_, Reducer::sum, squares)));
    const Value length = builder_.apply(sqrt, {highest}, /*is_approximate=*/true);
    builder_.store({*sums_.highest_left_out, 0},
                   builder_.apply(fma, {item_.left_out->slope, length, item_.left_out->ceiling}));
  }

  /// Fills a tile from a view of so many lines.
  void load_view(BufferId tile, const HeadMatrix& matrix, const Expr& lines, const Expr& line,
                 const Expr& is_needed = 1) {
    loops::View view{matrix.tensor, matrix.first, {matrix.size, lines}, {matrix.row}};
    std::vector<Expr> start = {0, line};
    const auto add_axis = [&](const Expr& extent, const Expr& step, const Expr& index) {
      if (step != 0) {
        view.extents.push_back(extent);
        view.strides.push_back(step);
        start.push_back(index);
      }
    };
    add_axis(problem_.layout.heads / matrix.group, matrix.head, item_.first_head / matrix.group);
    add_axis(problem_.layout.batch, matrix.batch, item_.batch);
    builder_.append({loops::TileLoad{tile, std::move(view), std::move(start), is_needed}});
  }

  /// `place` gives where a row of the tile starts, and whether it exists.
  void copy(BufferId tile, const HeadMatrix& matrix,
            const std::function<std::pair<Expr, Expr>(const Expr&)>& place) {
    const int lanes = tiling_.is_aligned ? problem_.vector_lanes() : tiling_.narrow_lanes;
    builder_.copy_tile(tile, false, lanes, [&](const Expr& row, const Expr& element) {
      const auto [start, exists] = place(row);
      return builder_.load(
          {matrix.tensor, start + element, both(exists, sym::less(element, matrix.size))}, lanes);
    });
  }

  /// Gives the tile a buffer for each part, which `fill` fills from the part's matrix.
  void for_each_part(Tile& tile, Parts::Operand operand,
                     const std::function<void(BufferId, const HeadMatrix&)>& fill) {
    const char* name = operand == Parts::queries ? "rows" : "columns";
    for (int part = 0; part < tile.parts; ++part) {
      tile.buffers.push_back(builder_.allocate_tile(name, tile.element, tile.layout));
      fill(tile.buffers.back(), tile.parts > 1 ? parts_->matrix(operand, part) : tile.matrix);
    }
  }

  /// The tiles' buffers become those of their parts.
  void split_in_shared_memory(std::vector<Tile>& tiles) {
    for (Tile& tile : tiles) {
      const Tile part(problem_, tiling_, tile.matrix, tile.layout.rows, false);
      tile.buffers = split_tile(builder_, tile.buffers[0], part.layout);
    }
    builder_.barrier();
  }

  void load_rows(BufferId tile, HeadMatrix matrix) {
    if (!tiling_.loads_views) {
      copy(tile, matrix, [&](const Expr& in_tile) {
        const Item::Row row = item_.row_at(in_tile);
        return std::pair(matrix.offset(item_.batch, row.head, row.row), row.exists);
      });
    } else if (const std::int64_t group = item_.row_tiles.group; group == 1) {
      load_view(tile, matrix, problem_.layout.rows, item_.top);
    } else {
      // Each of the packed heads has one row.
      matrix.row = std::exchange(matrix.head, matrix.head * group);
      matrix.group = group;
      load_view(tile, matrix, group, item_.top);
    }
  }

  /// The tile's buffers become the parts of the thread's fragment.
  void split_in_registers(Tile& tile) {
    const BufferId whole = tile.buffers[0];
    FragmentLayout own = fragments_;
    own.columns.repeats = tile.layout.columns / own.columns.threads / own.columns.run;
    tile.buffers.clear();
    while (std::ssize(tile.buffers) < tiling_.parts) {
      tile.buffers.push_back(builder_.allocate_fragments("queries", part_type, own));
    }

    const Expr thread = loops::thread_index();
    for (int row = 0; row < row_slots(); ++row) {
      for (int slot = 0; slot < own.columns.slots(); slot += own.columns.run) {
        const Expr place =
            tile.layout.place(f32, own.row_of(thread, row), own.column_of(thread, slot));
        store_weights(tile.buffers, own.slot(row, slot),
                      builder_.load({whole, place}, own.columns.run));
      }
    }
  }

  void load_columns(BufferId tile, const HeadMatrix& matrix, const Expr& number, bool is_late) {
    const Expr left = item_.left_of(number);
    if (tiling_.loads_views) {
      const Expr exists = is_late ? sym::less_equal(0, number) : sym::less(number, item_.tiles);
      load_view(tile, matrix, problem_.layout.columns, left, tiling_.overlaps ? exists : 1);
      return;
    }
    // What lies beyond a length may be anything, and is best not read.
    copy(tile, matrix, [&](const Expr& in_tile) {
      return std::pair(matrix.offset(item_.batch, item_.first_head, left + in_tile),
                       sym::less(left + in_tile, item_.visibility.possible.end));
    });
  }

  void walk_columns() {
    const auto load = [&](const Expr& step) {
      for (Tile& tile : tiles_.columns) {
        for_each_part(tile, tile.is_late ? Parts::values : Parts::keys,
                      [&](BufferId id, const HeadMatrix& matrix) {
                        load_columns(id, matrix, tile.is_late ? step - 1 : step, tile.is_late);
                      });
      }
    };
    if (!tiling_.overlaps) {
      builder_.pipeline(item_.tiles, tiling_.stages, load, [&](const Expr& step) {
        if (tiling_.splits_tiles()) {
          split_in_shared_memory(tiles_.columns);
        }
        weigh(step, false);
        add_values();
      });
      return;
    }

    const auto later_step = [&](const Expr& step) {
      builder_.branch(
          sym::less(step, item_.tiles), [&] { weigh(step, true); },
          [&] {
            add_values();
            settle_sums(0);
          });
    };
    // If the step's number told the first, compilers would hoist its masks and spill them.
    const BufferId has_begun = builder_.allocate("has_begun", loops::Space::local, i32, 1);
    builder_.store({has_begun, 0}, builder_.index(0, i32));
    const Expr steps = item_.tiles + sym::less(0, item_.tiles);
    builder_.pipeline(steps, tiling_.stages, load, [&](const Expr& step) {
      const Expr is_first = sym::equal(builder_.checked(builder_.load({has_begun, 0}), 2), 0);
      builder_.store({has_begun, 0}, builder_.index(1, i32));
      builder_.branch(is_first, [&] { weigh(step, false); }, [&] { later_step(step); });
    });
  }

  void allocate_weights() {
    const DType type = tiling_.parts > 1 ? part_type : tiles_.columns[0].element;
    while (weights_.size() < tiles_.values.size()) {
      for (weights_.emplace_back(); std::ssize(weights_.back()) < tiling_.parts;) {
        weights_.back().push_back(builder_.allocate_fragments("weights", type, fragments_));
      }
    }
    for (std::size_t i = 0; i < sums_.values.size() && tiling_.parts > 1; ++i) {
      tile_sums_.push_back(
          builder_.allocate_fragments("tile_sums", f32, layout_of(sums_.values[i])));
    }
  }

  /// The products of parts that matter, from the smallest on.
  void multiply(loops::MatrixMultiply product, const std::vector<BufferId>& a,
                const std::vector<BufferId>& b) {
    for (int order = tiling_.parts - 1; order >= 0; --order) {
      for (int i = 0; i <= order; ++i) {
        product.a.buffer = a[i];
        product.b.buffer = b[order - i];
        builder_.append({product});
        product.overwrites = false;
      }
    }
  }

  void add_values() {
    const bool is_direct = tile_sums_.empty();
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      multiply({.sums = is_direct ? sums_.values[i] : tile_sums_[i],
                .a = {},
                .b = {},
                .overwrites = !is_direct},
               weights_[i], tiles_.columns[tiles_.values[i]].buffers);
      if (!tiling_.overlaps) {
        settle_sums(i);
      }
    }
  }

  /// Adds what add_values has kept apart.
  void settle_sums(std::size_t matrix) {
    const FragmentLayout layout = layout_of(sums_.values[matrix]);
    for (int row = 0; row < row_slots() && !tile_sums_.empty(); ++row) {
      for_each_vector(layout, [&](int slot, int lanes) {
        const loops::Access sums = {sums_.values[matrix], layout.slot(row, slot)};
        const Value more = builder_.load({tile_sums_[matrix], sums.index}, lanes);
        builder_.store(sums, builder_.apply(add, {builder_.load(sums, lanes), more}));
      });
    }
  }

  void store_weights(const std::vector<BufferId>& parts, int slot, Value weights) {
    const DType type = builder_.kernel().buffers[parts[0]].element;
    auto part = parts.begin();
    for (const Value& value : parts_of(builder_, weights, static_cast<int>(parts.size()), type)) {
      builder_.store({*part++, slot}, value);
    }
  }

  /// Gives the weights of one tile. If it `adds_earlier` ones, that runs while it does.
  void weigh(const Expr& tile, bool adds_earlier) {
    left_ = item_.left_of(tile);
    const ColumnRange& open = item_.visibility.certain;
    const Expr is_plain = builder_.name(both(sym::less_equal(open.begin, left_),
                                             sym::less_equal(left_ + tiling_.columns(), open.end)));
    column_reads_.load(builder_, rows_[0], left_, is_plain);

    products_.clear();
    for (std::size_t i = 0; i < tiles_.rows.size(); ++i) {
      products_.push_back(builder_.allocate_fragments("scores", f32, fragments_));
    }
    for (std::size_t i = 0; i < tiles_.rows.size(); ++i) {
      multiply({.sums = products_[i],
                .a = {},
                .b = {.buffer = -1, .is_transposed = true},
                .overwrites = true},
               tiles_.rows[i].buffers, tiles_.columns[i].buffers);
    }
    if (adds_earlier) {
      add_values();
    }

    column_reads_.share(builder_);
    builder_.branch(
        sym::equal(is_plain, 1), [&] { apply_formula(formula_.plain_weights, true); },
        [&] { apply_formula(formula_.weights, false); });
    if (!problem_.layout.softmax) {
      return;
    }
    const Expr is_done = tiling_.speculates && adds_earlier ? speculate(is_plain) : 0;
    builder_.when(sym::equal(is_done, 0),
                  [&] { online_softmax(is_plain, adds_earlier || !tiling_.overlaps); });
  }

  /// Tries the row maxes of the earlier tiles. They serve unless a probability comes out large, and
  /// then there is no max to find and no sum to rescale. Returns whether they have served.
  Expr speculate(const Expr& is_plain) {
    const BufferId has_served = builder_.allocate("has_served", loops::Space::local, i32, 1);
    builder_.store({has_served, 0}, builder_.index(0, i32));
    const Value misses = builder_.load({*misses_, 0});

    builder_.when(sym::less(builder_.checked(misses, most_misses + 1), most_misses), [&] {
      const Value slope = builder_.apply(mul, {scale_of(is_plain), number(std::numbers::log2e)});
      std::vector<Value> totals;
      Value magnitude = number(0);
      for (int row = 0; row < row_slots(); ++row) {
        const Value offset = builder_.apply(
            mul, {builder_.load({sums_.row_maxes, row}), number(-std::numbers::log2e)});
        totals.push_back(store_probabilities(row, slope, offset));
        magnitude = builder_.apply(add, {magnitude, builder_.apply(abs, {offset})});
        magnitude = builder_.apply(add, {magnitude, totals.back()});
      }

      const Value serves =
          builder_.vote(builder_.apply(less, {magnitude, number(speculation_limit)}));
      builder_.store({has_served, 0}, builder_.cast(serves, i32));
      const Value miss = builder_.cast(builder_.apply(bit_not, {serves}), i32);
      builder_.store({*misses_, 0}, builder_.apply(add, {misses, miss}));
      for (int row = 0; row < row_slots(); ++row) {
        const Value more = builder_.apply(select, {serves, totals[row], number(0)});
        builder_.store({sums_.totals, row},
                       builder_.apply(add, {builder_.load({sums_.totals, row}), more}));
      }
    });
    return builder_.checked(builder_.load({has_served, 0}), 2);
  }

  /// Of one row, as its weights. Returns their sum, and leaves the scores as they are.
  Value store_probabilities(int row, Value slope, Value offset) {
    std::optional<Value> total;
    for_each_vector(fragments_, [&](int slot, int lanes) {
      const int at = fragments_.slot(row, slot);
      const Value probabilities =
          power(builder_.apply(fma, {builder_.load({products_[0], at}, lanes), slope, offset}));
      store_weights(weights_[0], at, probabilities);
      const Value part = builder_.fold(add, probabilities);
      total = total ? builder_.apply(add, {*total, part}) : part;
    });
    return *total;
  }

  Value power(Value exponent) { return builder_.apply(exp2, {exponent}, true); }

  Value scale_of(const Expr& is_plain) {
    return builder_.apply(
        select, {builder_.index(is_plain, boolean), number(formula_.plain_scale), number(1)});
  }

  /// Calls `visit` for each run of the thread's scores, with its place in their fragments.
  void for_each_run(bool is_whole, const std::function<void(Site&, int)>& visit) {
    const int run = fragments_.columns.run;
    const Lanes lanes{.along = column_index(), .count = run, .aligned_inputs = tiling_.is_aligned};
    const Expr first =
        builder_.name((left_ + fragments_.column_of(loops::thread_index(), 0)) / run,
                      {0, tiling_.index_type == i32 ? INT32_MAX / run : INT64_MAX / 8});
    std::map<std::int64_t, Site> diagonals;
    for (int slot = 0; slot < fragments_.columns.slots(); slot += run) {
      const Expr column = first * run + fragments_.column_of(0, slot);
      const auto count = is_whole ? std::nullopt : std::optional(problem_.layout.columns - column);
      Site any_row(rows_[0], {column, 1, lanes, count});
      column_reads_.define(builder_, any_row, slot);
      for (int row = 0; row < row_slots(); ++row) {
        Site site(rows_[row], {column, 1, lanes, count});
        for (const TermId id : column_reads_.terms()) {
          site.define(id, any_row[id]);
        }
        if (is_whole) {
          share_diagonals(site, row, slot, diagonals);
        }
        narrow_positions(site);
        visit(site, fragments_.slot(row, slot));
      }
    }
  }

  /// The thread's first row meets the same diagonals further left, so its rows share their reads of
  /// the tables. `known` has the sites for that, by their distance from the thread's first column.
  void share_diagonals(Site& site, int row, int slot, std::map<std::int64_t, Site>& known) {
    const std::int64_t down = fragments_.row_of(0, row).value();
    if (item_.row_tiles.group > 1 || down > Scores::Diagonals::margin) {
      return;
    }
    const Position left = {site.place().index - down, 1, {column_index(), site.lanes()}};
    const std::int64_t distance = fragments_.column_of(0, slot).value() - down;
    Site& same = known.try_emplace(distance, rows_[0], left).first->second;
    for (const Scores::Diagonals& table : formula_.diagonals) {
      site.define(table.read, same[table.read]);
    }
  }

  /// A GPU converts a 64-bit integer several times more slowly.
  void narrow_positions(Site& site) {
    for (const TermId id :
         tiling_.index_type == i32 ? formula_.position_casts : std::vector<TermId>()) {
      const Value position = site[formula_.table.formula[id].operands[0]];
      site.define(id, builder_.cast(builder_.cast(position, i32), f32));
    }
  }

  /// Scores take the place of their products, and other results are weights.
  void apply_formula(const std::vector<TermId>& terms, bool is_whole) {
    if (terms == formula_.products && problem_.layout.softmax) {
      return;
    }
    for_each_run(is_whole, [&](Site& site, int slot) {
      for (std::size_t i = 0; i < products_.size(); ++i) {
        site.define(formula_.products[i], builder_.load({products_[i], slot}, site.lanes()));
      }
      for (std::size_t i = 0; i < terms.size(); ++i) {
        store_weights(problem_.layout.softmax ? products_ : weights_[i], slot,
                      builder_.widen(site[terms[i]], site.lanes()));
      }
    });
  }

  Value fold_row(ScalarOp op, Value total, int row) {
    for_each_vector(fragments_, [&](int slot, int lanes) {
      const Value part = builder_.load({products_[0], fragments_.slot(row, slot)}, lanes);
      total = builder_.apply(op, {total, builder_.fold(op, part)});
    });
    return total;
  }

  /// Plain scores are still to be scaled. Where they are moderate, one fma both scales and shifts
  /// them, and otherwise the shift comes first, which is exact.
  void online_softmax(const Expr& is_plain, bool has_sums) {
    const BufferId scores = products_[0];
    const Value log2e = number(std::numbers::log2e);
    const Value scale = scale_of(is_plain);

    std::vector<Value> row_maxes;
    for (int row = 0; row < row_slots(); ++row) {
      row_maxes.push_back(fold_row(max, builder_.load({scores, fragments_.slot(row, 0)}), row));
    }
    row_maxes = across_rows(builder_, item_, Reducer::max, row_maxes);

    std::vector<Value> rescales;
    for (int row = 0; row < row_slots(); ++row) {
      const Value before = builder_.load({sums_.row_maxes, row});
      row_maxes[row] = builder_.apply(max, {before, builder_.apply(mul, {row_maxes[row], scale})});
      builder_.store({sums_.row_maxes, row}, row_maxes[row]);
      rescales.push_back(
          power(builder_.apply(mul, {builder_.apply(sub, {before, row_maxes[row]}), log2e})));
    }

    const Expr fuses = formula_.is_moderate ? is_plain : 0;
    builder_.when(sym::equal(fuses, 0), [&] {
      for (int row = 0; row < row_slots(); ++row) {
        update(scores, row, [&](Value x) {
          const bool is_scaled = formula_.is_moderate || formula_.plain_scale == 1;
          return builder_.apply(sub,
                                {is_scaled ? x : builder_.apply(mul, {x, scale}), row_maxes[row]});
        });
      }
    });

    const Value slope = formula_.is_moderate ? builder_.apply(mul, {scale, log2e}) : log2e;
    for (int row = 0; row < row_slots(); ++row) {
      const Value shift =
          builder_.apply(select, {builder_.index(fuses, boolean), row_maxes[row], number(0)});
      const Value offset = builder_.apply(mul, {shift, number(-std::numbers::log2e)});
      builder_.store({sums_.largest_shifts, row},
                     builder_.apply(max, {builder_.load({sums_.largest_shifts, row}),
                                          builder_.apply(abs, {shift})}));
      update(scores, row, [&](Value x) { return power(builder_.apply(fma, {x, slope, offset})); });
      const Value earlier =
          builder_.apply(mul, {builder_.load({sums_.totals, row}), rescales[row]});
      builder_.store({sums_.totals, row}, fold_row(add, earlier, row));
    }
    if (formula_.factor) {
      for_each_run(false, [&](Site& site, int slot) {
        builder_.store({scores, slot},
                       builder_.apply(mul, {builder_.load({scores, slot}, site.lanes()),
                                            site[*formula_.factor]}));
      });
    }

    // Only from here on are the earlier values waited for.
    if (has_sums && tiling_.overlaps) {
      settle_sums(0);
    }
    for (int row = 0; row < row_slots(); ++row) {
      if (has_sums) {
        update(sums_.values[0], row,
               [&](Value sums) { return builder_.apply(mul, {sums, rescales[row]}); });
      }
      for_each_vector(fragments_, [&](int slot, int lanes) {
        const int at = fragments_.slot(row, slot);
        store_weights(weights_[0], at, builder_.load({scores, at}, lanes));
      });
    }
  }

  Scope& scope_;
  const Item& item_;
  const Parts* parts_;
  KernelBuilder& builder_ = scope_.builder;
  const Problem& problem_ = item_.problem;
  const Tiling& tiling_ = item_.tiling;
  const Scores& formula_ = problem_.scores;
  const FragmentLayout& fragments_ = tiling_.scores;

  ColumnReads column_reads_{problem_, tiling_};
  Tiles tiles_{problem_, tiling_};
  Sums sums_;
  /// For each of the thread's rows.
  std::deque<Site> rows_;

  // The tile of columns.
  Expr left_;
  std::vector<BufferId> products_;
  /// The parts of each matrix of weights.
  std::vector<std::vector<BufferId>> weights_;
  /// Tensor cores round their sums toward 0, so for f32 they only add up one tile.
  std::vector<BufferId> tile_sums_;
  /// How often the warp has speculated in vain.
  std::optional<BufferId> misses_;
};

}  // namespace

std::int64_t shared_bytes(const Problem& problem, const Tiling& tiling) {
  const Tiles tiles(problem, tiling);
  std::int64_t bytes = staging_bytes(problem, tiling) + ColumnReads(problem, tiling).shared_bytes();
  const auto add = [&](const std::vector<Tile>& all, int stages) {
    for (const Tile& tile : all) {
      const int parts = tiling.splits_tiles() ? tiling.parts * tile.layout.elements() : 0;
      bytes += stages * tile.bytes() + parts * static_cast<std::int64_t>(size_of(part_type));
    }
  };
  add(tiles.rows, tiling.row_stages);
  add(tiles.columns, tiling.stages);
  if (tiling.uses_tensor_cores) {
    return bytes;
  }

  // The weights pass through shared memory, and without shuffles so do the rows' reductions.
  const std::int64_t weights = std::ssize(tiles.values) * (tiling.rows() + 4) * tiling.columns();
  const bool has_shuffles = problem.target.warp_size >= tiling.scores.columns.threads;
  const int reductions = problem.layout.softmax && !has_shuffles ? 3 : 0;
  return bytes + static_cast<std::int64_t>(sizeof(float)) *
                     (weights + reductions * tiling.rows() * tiling.scores.columns.threads);
}

Kernels gpu_kernels(const Problem& problem, const Tiling& tiling) {
  Kernels all;
  std::optional<Survey> survey;
  if (tiling.surveys) {
    survey.emplace(problem, tiling);
    all = {{survey->kernel()}, survey->scratch()};
  } else if (tiling.pieces != 1) {
    all.scratch = {pieces_scratch(problem, tiling.pieces)};
  }
  std::optional<Parts> parts;
  if (tiling.parts > 1 && !tiling.splits_tiles()) {
    parts.emplace(problem, problem.first_scratch() + static_cast<int>(all.scratch.size()));
    all.scratch.push_back(parts->scratch());
  }
  std::vector<DType> scratch;
  std::ranges::transform(all.scratch, std::back_inserter(scratch), &Kernels::Scratch::type);
  if (parts) {
    all.kernels.push_back(parts->kernel(tiling, scratch));
  }

  const Expr items = RowTiles(problem, tiling).count() * tiling.pieces;
  const Expr blocks = tiling.most_blocks == 0 ? items : sym::min(items, tiling.most_blocks);
  loops::Kernel kernel =
      problem.kernel(problem.layout.softmax ? "attention" : "attention_gradient", scratch);
  kernel.condition = tiling.condition;
  kernel.blocks = blocks;
  kernel.threads = tiling.scores.threads();
  kernel.resident_blocks = tiling.resident_blocks;
  kernel.index_type = tiling.index_type;
  kernel.staggers = tiling.staggers;
  kernel.has_coarse_functions = true;

  Scope scope(problem.scores.table, std::move(kernel));
  const auto attend = [&](const Expr& number) {
    const Item item(scope, problem, tiling, survey ? &*survey : nullptr, number);
    ItemWriter(scope, item, parts ? &*parts : nullptr).run();
  };
  const Expr block = loops::block_index();
  if (tiling.most_blocks == 0) {
    attend(block);
  } else {
    // Back and forth.
    const auto item_in = [&](const Expr& round) {
      return round * blocks + sym::select(sym::equal(round % 2, 0), block, blocks - 1 - block);
    };
    const sym::Interval range = {0, tiling.index_type == i32 ? INT32_MAX : INT64_MAX / 2};
    const Expr full_rounds = items / sym::max(blocks, 1);
    const Expr rounds = full_rounds + sym::less(item_in(full_rounds), items);
    scope.builder.loop(0, scope.builder.name(rounds, range), 1, [&](const Expr& round) {
      attend(scope.builder.name(item_in(round), range));
    });
  }

  all.kernels.push_back(std::move(scope.builder).finish());
  if (tiling.pieces != 1) {
    all.kernels.push_back(merging_kernel(problem, tiling.pieces, tiling.condition));
  }
  return problem.with_tables(std::move(all));
}

}  // namespace braze::schedule::attention
