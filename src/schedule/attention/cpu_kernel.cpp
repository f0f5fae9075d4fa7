// Flash attention for a CPU. A task is a block of rows, from all the heads that share their
// columns. The columns pass by in chunks, each transposed so that a vector holds one element of
// several. A *band* of rows at a time then scores the chunk and adds up its values, so the scores
// never leave the first-level cache. The band's row maxes are the lanes of one vector.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/rounding.h"
#include "schedule/attention/problem.h"
#include "schedule/cpu/kernels.h"
#include "schedule/lower/passes.h"

namespace braze::schedule::attention {
namespace {

using enum ScalarOp;
using loops::BufferId;

/// Four rows of four vectors of sums leave half of 32 registers free, as four of two do of 16. A
/// narrower tile needs more rows to hide the latency of its multiplications.
constexpr int wide_tile_rows = 4;
constexpr int narrow_tile_rows = 8;

/// A chunk of one matrix takes at most 64 KB, as do a block's rows of all the products.
constexpr std::int64_t chunk_elements = 16384;
constexpr std::int64_t block_elements = 16384;
/// With small heads, a band's scores or a block's totals would be what crowds the cache.
constexpr std::int64_t most_chunk_columns = 256;
constexpr std::int64_t most_block_rows = 256;

/// Multiplications that take a few microseconds, which is what it costs to wake a thread.
constexpr int grain = 1 << 17;
/// Fetching a column from memory and transposing it takes as long as scoring it for so many rows.
constexpr int rows_for_a_fetch = 16;

class Writer {
 public:
  Writer(const Problem& problem, int band_rows) : problem_(problem), band_rows_(band_rows) {
    for (const auto& [rows, columns] : layout_.products) {
      products_.push_back({local("rows", most_rows_ * pitch_of(rows)),
                           local("columns", chunk_columns_ * pitch_of(columns))});
    }
    for (const HeadMatrix& values : layout_.values) {
      values_.push_back(local("values", chunk_columns_ * pitch_of(values)));
      sums_.push_back(local("sums", most_rows_ * pitch_of(values)));
    }
    while (scores_.size() < std::max(products_.size(), values_.size())) {
      scores_.push_back(local("scores", band_rows_ * chunk_columns_));
    }
  }

  loops::Kernel run() && {
    const auto [first, last] = cpu::share_of(builder_, at_least(builder_, 0, tasks_));
    builder_.loop(first, last, 1, [&](const Expr& task) {
      const Corner corner = corner_of(task, 0);
      batch_ = corner.batch;
      first_head_ = corner.head;
      top_ = corner.row;
      row_count_ = at_least(builder_, 1, sym::min(rows_ - top_, block_rows_));
      batch_scores_.emplace(scope_, problem_, batch_);

      start_rows();
      const ColumnRange seen = batch_scores_->possible(row_of(0), row_of(row_count_ - 1));
      builder_.loop(seen.begin, seen.end, chunk_columns_, [&](const Expr& start) {
        start_ = start;
        column_count_ =
            builder_.name(sym::min(seen.end - start, chunk_columns_), {1, chunk_columns_});
        copy_chunk();
        find_open_columns();
        const Expr goes_on = sym::less(start + chunk_columns_, seen.end);
        next_ =
            corner_of(task + 1 - goes_on, sym::select(goes_on, start + chunk_columns_, seen.begin));
        builder_.loop(0, row_count_, band_rows_, [&](const Expr& row) { attend(row); });
      });
      finish_rows();
    });
    return std::move(builder_).finish();
  }

 private:
  struct Product {
    BufferId rows;
    BufferId columns;
  };

  /// Where a block of rows and a chunk of columns start.
  struct Corner {
    Expr batch;
    Expr head;
    Expr row;
    Expr column;
  };

  loops::Kernel start_kernel() const {
    const Expr work = heads_ * (rows_ + rows_for_a_fetch) * layout_.columns * largest_pitch_;
    loops::Kernel kernel = problem_.kernel("attention");
    kernel.blocks =
        sym::select(sym::less(work / grain, tasks_),
                    sym::min(sym::max(work / grain, 1), problem_.target.compute_units), tasks_);
    return kernel;
  }

  Corner corner_of(const Expr& task, const Expr& column) {
    const Expr head = at_least(builder_, 0, task / blocks_);
    return {at_least(builder_, 0, head / column_heads_),
            at_least(builder_, 0, head % column_heads_) * group_,
            at_least(builder_, 0, task % blocks_ * block_rows_), at_least(builder_, 0, column)};
  }

  /// A row in whole vectors.
  std::int64_t pitch_of(const HeadMatrix& matrix) const { return round_up(matrix.size, lanes_); }

  std::int64_t largest_pitch() const {
    std::int64_t pitch = 0;
    for (const auto& [rows, columns] : layout_.products) {
      pitch = std::max(pitch, pitch_of(rows));
    }
    for (const HeadMatrix& values : layout_.values) {
      pitch = std::max(pitch, pitch_of(values));
    }
    return pitch;
  }

  /// Of a register tile whose rows have so many lanes.
  int tile_rows(std::int64_t lanes) const {
    return std::min(lanes == width_ ? wide_tile_rows : narrow_tile_rows, band_rows_);
  }

  /// The rows of the tallest tile that adds up values.
  int row_step() const {
    const auto is_wide = [&](const HeadMatrix& values) { return pitch_of(values) % width_ == 0; };
    return tile_rows(std::ranges::all_of(layout_.values, is_wide) ? width_ : lanes_);
  }

  BufferId local(const char* name, std::int64_t count) {
    return builder_.allocate(name, loops::Space::local, f32, count);
  }

  Value number(double value, int lanes = 1) { return attention::number(builder_, value, lanes); }

  /// Unlike max, this is one instruction. A NaN in `b` is passed over, and spoils the total
  /// instead.
  Value higher(Value a, Value b) {
    return builder_.apply(select, {builder_.apply(less, {a, b}), b, a});
  }

  // Rows are counted within the block. Those that fill up its last band repeat its last.
  Expr position_of(const Expr& row) const { return top_ + sym::min(row, row_count_ - 1); }
  Expr row_of(const Expr& row) const { return position_of(row) / group_; }
  Expr head_of(const Expr& row) const { return first_head_ + position_of(row) % group_; }

  /// One vector of a row, with zeros past its end.
  Value load_part(const HeadMatrix& matrix, const Expr& start, const Expr& element) {
    const auto count =
        pitch_of(matrix) == matrix.size ? std::nullopt : std::optional(matrix.size - element);
    return builder_.cast(builder_.load({matrix.tensor, start + element, 1, count}, lanes_), f32);
  }

  void start_rows() {
    builder_.loop(0, ceil_div(row_count_, band_rows_) * band_rows_, 1, [&](const Expr& row) {
      for (std::size_t i = 0; i < products_.size(); ++i) {
        const HeadMatrix& matrix = layout_.products[i].rows;
        const Expr start = builder_.name(matrix.offset(batch_, head_of(row), row_of(row)));
        for (std::int64_t element = 0; element < pitch_of(matrix); element += lanes_) {
          builder_.store({products_[i].rows, row * pitch_of(matrix) + element},
                         load_part(matrix, start, element));
        }
      }
      for (std::size_t i = 0; i < sums_.size(); ++i) {
        const std::int64_t pitch = pitch_of(layout_.values[i]);
        for (std::int64_t element = 0; element < pitch; element += lanes_) {
          builder_.store({sums_[i], row * pitch + element}, number(0, lanes_));
        }
      }
      builder_.store({row_maxes_, row}, number(lowest_row_max));
      builder_.store({totals_, row * lanes_}, number(0, lanes_));
    });
  }

  /// Of the first element of a column, where it has been copied.
  Expr place_of(const Expr& column, std::int64_t pitch) const {
    return column / width_ * pitch * width_ + column % width_;
  }

  /// They become [panel, size, width], and the last vector is filled up with the last column.
  void copy_columns(const HeadMatrix& matrix, BufferId to) {
    const std::int64_t pitch = pitch_of(matrix);
    builder_.loop(0, column_count_, lanes_, [&](const Expr& left) {
      builder_.loop(0, pitch, lanes_, [&](const Expr& element) {
        std::vector<Value> tile;
        for (int i = 0; i < lanes_; ++i) {
          const Expr column = start_ + sym::min(left + i, column_count_ - 1);
          tile.push_back(load_part(matrix, matrix.offset(batch_, first_head_, column), element));
        }
        Expr slot = place_of(left, pitch) + element * width_;
        for (const Value& vector : cpu::transpose_tile(builder_, std::move(tile))) {
          builder_.store({to, slot}, vector);
          slot = slot + width_;
        }
      });
    });
  }

  void copy_chunk() {
    for (std::size_t i = 0; i < products_.size(); ++i) {
      copy_columns(layout_.products[i].columns, products_[i].columns);
    }

    Accumulator all(builder_, Reducer::sum, f32, lanes_);
    builder_.loop(0, column_count_, 1, [&](const Expr& column) {
      std::vector<Elements> parts;
      for (std::size_t i = 0; i < values_.size(); ++i) {
        const HeadMatrix& matrix = layout_.values[i];
        const Expr start = builder_.name(matrix.offset(batch_, first_head_, start_ + column));
        for (std::int64_t element = 0; element < pitch_of(matrix); element += lanes_) {
          parts.push_back({load_part(matrix, start, element)});
          builder_.store({values_[i], column * pitch_of(matrix) + element}, parts.back().value);
        }
      }
      all.add(reduce_elements(builder_, Reducer::sum, parts, /*across_lanes=*/false));
    });

    const Value total = builder_.fold(add, all.partial().state[0]);
    const Value is_finite = builder_.apply(less, {builder_.apply(abs, {total}), number(HUGE_VAL)});
    values_are_harmless_ = layout_.softmax && formula_.can_hide ? holds(builder_, is_finite) : 1;
  }

  /// A mask in memory that all rows share, as a padding mask is, often has a long open start.
  void find_open_columns() {
    const Formula& formula = formula_.table.formula;
    const auto varies = [&](const Expr& index) {
      return varies_with(formula, formula_.survey->is_open, index);
    };
    if (!formula_.survey || varies(row_index()) || varies(attention_head())) {
      return;
    }
    Site own = batch_scores_->row(first_head_, 0);
    std::ranges::for_each(formula_.table.passes[0].row_terms, [&](TermId id) { own[id]; });
    Accumulator end(builder_, Reducer::min, i32, lanes_);
    builder_.loop(0, column_count_, lanes_, [&](const Expr& left) {
      const Value is_open = site_at(own, left, lanes_, false)[formula_.survey->is_open];
      const Value columns = builder_.index(left, i32, lanes_, 1);
      end.add({builder_.apply(select, {is_open, builder_.index(column_count_, i32), columns})});
    });
    open_end_ = builder_.checked(builder_.fold(min, end.partial().state[0]), chunk_columns_ + 1);
  }

  /// A head's rows mostly lie far apart, where the processor does not fetch ahead by itself. So
  /// each row of the block fetches a row and a column of what comes next, and its own result.
  void prefetch_for(const Expr& row) {
    const auto fetch = [&](const HeadMatrix& matrix, const Expr& start) {
      const auto line = cpu::line_bytes / static_cast<std::int64_t>(size_of(problem_.type));
      const Expr named = builder_.name(start);
      for (std::int64_t element = 0; element < matrix.size; element += line) {
        builder_.prefetch(matrix.tensor, named + element);
      }
    };
    const Expr packed = next_.row + row;
    const Expr column = next_.column + sym::min(row, chunk_columns_ - 1);
    for (const auto& [rows, columns] : layout_.products) {
      fetch(rows, rows.offset(next_.batch, next_.head + packed % group_, packed / group_));
      fetch(columns, columns.offset(next_.batch, next_.head, column));
    }
    for (const HeadMatrix& result : layout_.results) {
      const HeadMatrix& values = layout_.values[result.tensor];
      fetch(values, values.offset(next_.batch, next_.head, column));
      fetch(result, result.offset(batch_, head_of(row), row_of(row)));
    }
  }

  /// For each row of a tile, the sum over some steps of a number of its own times a vector. If it
  /// `skips_zeros`, a vector has no effect where that number is 0, even if it is not finite.
  std::vector<Value> multiply_panels(const ColumnRange& steps, int lanes,
                                     const std::function<loops::Access(int, const Expr&)>& factor,
                                     const std::function<loops::Access(const Expr&)>& vector,
                                     bool skips_zeros = false) {
    std::vector<Accumulator> sums;
    for (int i = 0; i < tile_rows(lanes); ++i) {
      sums.emplace_back(builder_, Reducer::sum, f32, lanes);
    }
    builder_.loop(steps.begin, steps.end, 1, [&](const Expr& step) {
      const Value shared = builder_.load(vector(step), lanes);
      for (int i = 0; i < tile_rows(lanes); ++i) {
        const Value own = builder_.load(factor(i, step));
        const Value other =
            skips_zeros ? builder_.apply(
                              select, {builder_.apply(equal, {own, number(0)}), number(0), shared})
                        : shared;
        sums[i].add({builder_.apply(mul, {own, other})});
      }
    });

    std::vector<Value> totals;
    for (const Partial& partial : partials_of(sums)) {
      totals.push_back(partial.state[0]);
    }
    return totals;
  }

  /// Adds the chunk to the band that starts at this row.
  void attend(const Expr& row) {
    band_ = row;
    const int step = row_step();
    band_count_ =
        at_least(builder_, 1, sym::min(ceil_div(row_count_ - row, step) * step, band_rows_));
    const auto in_chunk = [&](const ColumnRange& range) {
      const auto clamped = [&](const Expr& column) {
        return at_least(builder_, 0, sym::max(sym::min(column - start_, column_count_), 0));
      };
      return ColumnRange{clamped(range.begin), clamped(range.end)};
    };
    const Expr last = row_of(row + band_rows_ - 1);
    part_ = in_chunk(batch_scores_->possible(row_of(row), last));
    part_.begin = builder_.name(part_.begin / width_) * width_;
    const ColumnRange plain =
        open_end_ ? intersection(in_chunk(batch_scores_->surveyed_range(row_of(row), last).certain),
                                 {0, *open_end_})
                  : in_chunk(batch_scores_->certain(row_of(row), last));

    for (std::size_t i = 0; i < products_.size(); ++i) {
      for_each_panel([&](const Expr& left, int lanes) { score(i, left, lanes); });
    }
    builder_.loop(0, band_count_, 1, [&](const Expr& i) {
      prefetch_for(row + i);
      apply_formula(i, plain);
    });
    if (layout_.softmax) {
      update_row_maxes();
      if (formula_.survey) {
        drop_masked_end();
      }
      builder_.loop(0, band_count_, 1, [&](const Expr& i) { exponentiate(i); });
    }

    for (std::size_t i = 0; i < values_.size(); ++i) {
      const std::int64_t pitch = pitch_of(layout_.values[i]);
      const std::int64_t whole = pitch / width_ * width_;
      builder_.loop(0, whole, width_, [&](const Expr& left) { add_values(i, left, width_); });
      for (std::int64_t left = whole; left < pitch;) {
        const auto lanes = static_cast<int>(std::bit_floor<std::uint64_t>(pitch - left));
        add_values(i, left, lanes);
        left += lanes;
      }
    }
  }

  /// Of the part: whole panels, and then the vectors that are left.
  void for_each_panel(const std::function<void(const Expr& left, int lanes)>& body) {
    const Expr whole = builder_.name((part_.end + lanes_ - 1) / width_) * width_;
    builder_.loop(part_.begin, whole, width_, [&](const Expr& left) { body(left, width_); });
    builder_.loop(whole, part_.end, lanes_, [&](const Expr& left) { body(left, lanes_); });
  }

  loops::Access score_at(std::size_t scores, const Expr& i, const Expr& left) const {
    return {scores_[scores], i * chunk_columns_ + left};
  }

  void score(std::size_t product, const Expr& left, int lanes) {
    const HeadMatrix& matrix = layout_.products[product].rows;
    const std::int64_t pitch = pitch_of(matrix);
    const Product& buffers = products_[product];
    builder_.loop(0, band_count_, tile_rows(lanes), [&](const Expr& top) {
      Expr i = top;
      for (const Value& scores : multiply_panels(
               {0, matrix.size}, lanes,
               [&](int row, const Expr& step) {
                 return loops::Access{buffers.rows, (band_ + top + row) * pitch + step};
               },
               [&](const Expr& step) {
                 return loops::Access{buffers.columns, place_of(left, pitch) + step * width_};
               })) {
        builder_.store(score_at(product, i, left), scores);
        i = i + 1;
      }
    });
  }

  Site row_site(const Expr& i) const {
    Site site = batch_scores_->row(head_of(band_ + i), row_of(band_ + i));
    std::ranges::for_each(formula_.table.passes[0].row_terms, [&](TermId id) { site[id]; });
    return site;
  }

  Site site_at(Site& row, const Expr& left, int lanes, bool is_whole) const {
    const Expr column = start_ + left;
    return {row,
            {column, 1, cpu::lanes_along(column_index(), lanes),
             is_whole ? std::nullopt : std::optional(layout_.columns - column)}};
  }

  /// Turns the products of one of the band's rows into its scores or weights.
  void apply_formula(const Expr& i, const ColumnRange& plain) {
    Site own = row_site(i);
    const BufferId highest = local("highest", lanes_);
    builder_.store({highest, 0}, number(lowest_row_max, lanes_));
    builder_.loop(part_.begin, part_.end, lanes_, [&](const Expr& left) {
      const auto apply = [&](bool is_plain) {
        Site site = site_at(own, left, lanes_, is_plain);
        for (std::size_t j = 0; j < products_.size(); ++j) {
          site.define(formula_.products[j], builder_.load(score_at(j, i, left), lanes_));
        }
        for (std::size_t j = 0; j < values_.size(); ++j) {
          const Value weights = is_plain ? builder_.apply(mul, {site[formula_.plain_weights[j]],
                                                                number(formula_.plain_scale)})
                                         : site[formula_.weights[j]];
          builder_.store(score_at(j, i, left), builder_.widen(weights, lanes_));
          builder_.store({highest, 0}, higher(builder_.load({highest, 0}, lanes_), weights));
        }
      };
      const Expr is_plain =
          both(sym::less_equal(plain.begin, left), sym::less_equal(left + lanes_, plain.end));
      builder_.branch(
          formula_.adds_data ? 0 : is_plain, [&] { apply(true); }, [&] { apply(false); });
    });
    builder_.store({highest_, i * lanes_}, builder_.load({highest, 0}, lanes_));
  }

  /// Also notes the factors that rescale the rows' earlier sums.
  void update_row_maxes() {
    std::vector<Value> rows;
    for (int i = 0; i < band_rows_; ++i) {
      rows.push_back(builder_.load({highest_, sym::min(i, band_count_ - 1) * lanes_}, lanes_));
    }
    // Each round halves the lanes that a row has, and joins the vectors in pairs.
    for (int lanes = lanes_; lanes > 1; lanes /= 2) {
      std::vector<Value> pairs;
      for (std::size_t i = 0; i < rows.size(); i += 2) {
        const auto every_other = [&](int first) {
          std::vector<int> picked;
          for (int lane = first; lane < 2 * lanes_; lane += 2) {
            picked.push_back(lane);
          }
          return builder_.permute(rows[i], rows[std::min(i + 1, rows.size() - 1)], picked);
        };
        const Value even = every_other(0);
        pairs.push_back(higher(even, every_other(1)));
      }
      rows = std::move(pairs);
    }

    const Value before = builder_.load({row_maxes_, band_}, band_rows_);
    const Value row_maxes = higher(before, builder_.slice(rows[0], 0, band_rows_));
    builder_.store({row_maxes_, band_}, row_maxes);
    builder_.store({rescales_, 0}, power(before, row_maxes));
  }

  /// Takes from the part's end the vectors in which masks have left the band no probability.
  void drop_masked_end() {
    const BufferId end = builder_.allocate("end", loops::Space::local, i32, 1);
    const auto end_now = [&] {
      return sym::max(builder_.checked(builder_.load({end, 0}), chunk_columns_ + 1), 0);
    };
    builder_.store({end, 0}, builder_.index(part_.end, i32));
    const Expr vectors = builder_.name(ceil_div(part_.end, lanes_));
    builder_.loop(0, vectors - part_.begin / lanes_, 1, [&](const Expr& dropped) {
      const Expr left = (vectors - 1 - dropped) * lanes_;
      builder_.when(sym::less_equal(end_now(), left + lanes_), [&] {
        Accumulator highest(builder_, Reducer::max, f32, lanes_);
        builder_.loop(0, band_count_, 1, [&](const Expr& i) {
          const Value scores = builder_.load(score_at(0, i, left), lanes_);
          highest.add({builder_.apply(sub, {scores, builder_.load({row_maxes_, band_ + i})})});
        });
        const Value exponent = builder_.fold(max, highest.partial().state[0]);
        const Expr vanishes =
            holds(builder_, builder_.apply(less, {exponent, number(least_exponent)}));
        builder_.store({end, 0, vanishes}, builder_.index(left, i32));
      });
    });
    part_.end = at_least(builder_, 0, end_now());
  }

  Value power(Value score, Value row_max) {
    return builder_.apply(exp, {builder_.apply(sub, {score, row_max})});
  }

  /// Turns the scores of one of the band's rows into its weights.
  void exponentiate(const Expr& i) {
    Site own = row_site(i);
    const Value row_max = builder_.load({row_maxes_, band_ + i});
    Accumulator sum(builder_, Reducer::sum, f32, lanes_);
    for_each_panel([&](const Expr& left, int lanes) {
      Value weights = power(builder_.load(score_at(0, i, left), lanes), row_max);
      for (int first = 0; first < lanes; first += lanes_) {
        sum.add({builder_.slice(weights, first, lanes_)});
      }
      if (formula_.factor) {
        weights =
            builder_.apply(mul, {weights, site_at(own, left, lanes, false)[*formula_.factor]});
      }
      builder_.store(score_at(0, i, left), weights);
    });
    const Value rescale = builder_.load({rescales_, i});
    rescale_and_add({totals_, (band_ + i) * lanes_}, rescale, sum.partial().state[0]);
  }

  void add_values(std::size_t matrix, const Expr& left, int lanes) {
    const std::int64_t pitch = pitch_of(layout_.values[matrix]);
    const auto add_them = [&](const Expr& top, bool skips_zeros) {
      Expr i = top;
      for (const Value& sums : multiply_panels(
               part_, lanes,
               [&](int row, const Expr& column) { return score_at(matrix, top + row, column); },
               [&](const Expr& column) {
                 return loops::Access{values_[matrix], column * pitch + left};
               },
               skips_zeros)) {
        rescale_and_add({sums_[matrix], (band_ + i) * pitch + left},
                        layout_.softmax ? builder_.load({rescales_, i}) : number(1), sums);
        i = i + 1;
      }
    };
    builder_.loop(0, band_count_, tile_rows(lanes), [&](const Expr& top) {
      builder_.branch(
          values_are_harmless_, [&] { add_them(top, false); }, [&] { add_them(top, true); });
    });
  }

  void rescale_and_add(const loops::Access& total, Value rescale, Value more) {
    const Value rescaled = builder_.apply(mul, {builder_.load(total, more.type.lanes), rescale});
    builder_.store(total, builder_.accumulate(add, more, rescaled));
  }

  void finish_rows() {
    builder_.loop(0, row_count_, 1, [&](const Expr& row) {
      std::optional<Normalizer> normalize;
      if (layout_.softmax) {
        const RowState state = {builder_.load({row_maxes_, row}),
                                builder_.fold(add, builder_.load({totals_, row * lanes_}, lanes_))};
        Site own = batch_scores_->row(head_of(row), row_of(row));
        normalize.emplace(builder_, problem_, own, state);
        store_statistics(builder_, problem_,
                         (batch_ * layout_.heads + head_of(row)) * layout_.rows + row_of(row), 1,
                         state);
      }

      for (const HeadMatrix& result : layout_.results) {
        const Expr start = builder_.name(result.offset(batch_, head_of(row), row_of(row)));
        for (std::int64_t element = 0; element < pitch_of(result); element += lanes_) {
          const Value sums =
              builder_.load({sums_[result.tensor], row * pitch_of(result) + element}, lanes_);
          builder_.store({result.tensor, start + element, 1, result.size - element},
                         builder_.cast(normalize ? (*normalize)(sums) : sums, problem_.type));
        }
      }
    });
  }

  const Problem& problem_;
  const graph::AttentionLayout& layout_ = problem_.layout;
  const Scores& formula_ = problem_.scores;
  const int band_rows_;

  const int lanes_ = problem_.target.vector_bytes / static_cast<int>(sizeof(float));
  /// The vectors of a register tile. Only AVX-512 and NEON have 32 registers.
  const int width_ =
      lanes_ * (lanes_ == 16 || problem_.target.triple.starts_with("aarch64") ? 4 : 2);
  const std::int64_t largest_pitch_ = largest_pitch();
  const std::int64_t chunk_columns_ =
      std::min(chunk_elements / largest_pitch_ / width_ * width_, most_chunk_columns);
  const std::int64_t most_rows_ =
      std::min(block_elements / std::ssize(layout_.products) / largest_pitch_, most_block_rows) /
      band_rows_ * band_rows_;

  const std::int64_t group_ = problem_.sharing_heads;
  const Expr rows_ = layout_.rows * group_;
  const Expr column_heads_ = sym::max(layout_.heads / group_, 1);

  /// Blocks are as long as they can be while every thread has one.
  const Expr heads_ = layout_.batch * column_heads_;
  const Expr wanted_blocks_ = sym::max(
      ceil_div(rows_, most_rows_), ceil_div(problem_.target.compute_units, sym::max(heads_, 1)));
  const Expr block_rows_ =
      sym::max(ceil_div(ceil_div(rows_, sym::max(wanted_blocks_, 1)), band_rows_), 1) * band_rows_;
  const Expr blocks_ = sym::max(ceil_div(rows_, block_rows_), 1);
  const Expr tasks_ = heads_ * blocks_;

  Scope scope_{problem_.scores.table, start_kernel()};
  KernelBuilder& builder_ = scope_.builder;
  std::vector<Product> products_;
  std::vector<BufferId> values_;
  /// For each row of the block, over the columns so far: the weighted sums of the values, the row
  /// max, and a vector of partial sums of the probabilities.
  std::vector<BufferId> sums_;
  const BufferId row_maxes_ = local("row_maxes", most_rows_);
  const BufferId totals_ = local("totals", most_rows_* lanes_);
  /// For each row of the band. The weights take the places of the products.
  std::vector<BufferId> scores_;
  const BufferId highest_ = local("highest", band_rows_* lanes_);
  const BufferId rescales_ = local("rescales", band_rows_);

  // The task.
  Expr batch_;
  Expr first_head_;
  Expr top_;
  Expr row_count_;
  std::optional<BatchScores> batch_scores_;

  // The chunk.
  Expr start_;
  Expr column_count_;
  /// Whether the chunk has no value that a masked key's probability of 0 would turn into NaN.
  Expr values_are_harmless_;
  /// The surveyed masks are open before it, if that is the same for all rows.
  std::optional<Expr> open_end_;
  /// The task's next chunk, or else the next task's first.
  Corner next_;

  // The band: its first row, its rows in whole tiles, and the part of the chunk that it sees.
  Expr band_;
  Expr band_count_;
  ColumnRange part_;
};

}  // namespace

std::vector<Variant> cpu_variants(const std::shared_ptr<const Problem>& problem) {
  const auto with_bands_of = [&](int rows) {
    return [=] { return problem->with_tables({{Writer(*problem, rows).run()}}); };
  };
  const Expr has_one_row = sym::equal(problem->layout.rows * problem->sharing_heads, 1);
  const int lanes = problem->target.vector_bytes / static_cast<int>(sizeof(float));
  return {{"attention of one row", has_one_row, with_bands_of(1)},
          {"attention", 1, with_bands_of(lanes)}};
}

}  // namespace braze::schedule::attention
