// Flash attention for a CPU. A task is a block of rows, from all the heads that share their
// columns. The columns pass by in chunks, each transposed so that a vector holds one element of
// several. A few rows at a time then score the chunk and add up its values, so the scores never
// leave the first-level cache.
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

/// Four rows of four vectors of sums leave half of 32 registers free, as four of two do of 16.
constexpr int usual_tile_rows = 4;

/// A chunk of one matrix takes at most 64 KB, as does a block's rows of one with their sums.
constexpr std::int64_t chunk_elements = 16384;
constexpr std::int64_t block_elements = 8192;
/// With small heads, a tile's scores would be what crowds the cache.
constexpr std::int64_t most_chunk_columns = 256;

/// Multiplications that take a few microseconds, which is what it costs to wake a thread.
constexpr int grain = 1 << 17;

class Writer {
 public:
  Writer(const Problem& problem, int tile_rows) : problem_(problem), tile_rows_(tile_rows) {
    for (const auto& [rows, columns] : layout_.products) {
      products_.push_back({local("rows", most_rows_ * pitch_of(rows)),
                           local("columns", chunk_columns_ * pitch_of(columns))});
    }
    for (const HeadMatrix& values : layout_.values) {
      values_.push_back(local("values", chunk_columns_ * pitch_of(values)));
      sums_.push_back(local("sums", most_rows_ * pitch_of(values)));
    }
    while (scores_.size() < std::max(products_.size(), values_.size())) {
      scores_.push_back(local("scores", tile_rows_ * chunk_columns_));
    }
  }

  loops::Kernel run() && {
    const auto [first, last] = cpu::share_of(builder_, at_least(builder_, 0, tasks_));
    builder_.loop(first, last, 1, [&](const Expr& task) {
      const Expr head = at_least(builder_, 0, task / blocks_);
      batch_ = at_least(builder_, 0, head / column_heads_);
      first_head_ = builder_.name(head % column_heads_) * group_;
      top_ = at_least(builder_, 0, task % blocks_ * block_rows_);
      row_count_ = at_least(builder_, 1, sym::min(rows_ - top_, block_rows_));
      batch_scores_.emplace(scope_, problem_, batch_);

      start_rows();
      const ColumnRange seen = batch_scores_->possible(row_of(0), row_of(row_count_ - 1));
      builder_.loop(seen.begin, seen.end, chunk_columns_, [&](const Expr& start) {
        start_ = start;
        column_count_ =
            builder_.name(sym::min(seen.end - start, chunk_columns_), {1, chunk_columns_});
        copy_chunk();
        builder_.loop(0, row_count_, tile_rows_, [&](const Expr& row) { attend(row); });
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

  loops::Kernel start_kernel() const {
    // Transposing a column costs as much as scoring it for a few rows.
    const Expr work = heads_ * (rows_ + usual_tile_rows) * layout_.columns * largest_pitch_;
    loops::Kernel kernel = problem_.kernel("attention");
    kernel.blocks =
        sym::select(sym::less(work / grain, tasks_),
                    sym::min(sym::max(work / grain, 1), problem_.target.compute_units), tasks_);
    return kernel;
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

  BufferId local(const char* name, std::int64_t count) {
    return builder_.allocate(name, loops::Space::local, f32, count);
  }

  Value number(double value, int lanes = 1) { return attention::number(builder_, value, lanes); }

  /// Unlike max, this is one instruction. A NaN in `b` is passed over, and spoils the total
  /// instead.
  Value higher(Value a, Value b) {
    return builder_.apply(select, {builder_.apply(less, {a, b}), b, a});
  }

  // Rows are counted within the block. Those that fill up its last tile repeat its last.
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
    builder_.loop(0, ceil_div(row_count_, tile_rows_) * tile_rows_, 1, [&](const Expr& row) {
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
      builder_.store({totals_, row}, number(0));
    });
  }

  /// They become [panel, size, width], and the last panel is filled up with the last column.
  void copy_columns(const HeadMatrix& matrix, BufferId to) {
    const std::int64_t pitch = pitch_of(matrix);
    builder_.loop(0, ceil_div(column_count_, width_) * width_, lanes_, [&](const Expr& left) {
      builder_.loop(0, pitch, lanes_, [&](const Expr& element) {
        std::vector<Value> tile;
        for (int i = 0; i < lanes_; ++i) {
          const Expr column = start_ + sym::min(left + i, column_count_ - 1);
          tile.push_back(load_part(matrix, matrix.offset(batch_, first_head_, column), element));
        }
        Expr slot = (left / width_ * pitch + element) * width_ + left % width_;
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
    values_are_harmless_ =
        layout_.softmax && problem_.scores.can_hide ? holds(builder_, is_finite) : 1;
  }

  /// For each row of a tile, the sum over some steps of a number of its own times a vector. If it
  /// `skips_zeros`, a vector has no effect where that number is 0, even if it is not finite.
  std::vector<Value> multiply_panels(const ColumnRange& steps, int lanes,
                                     const std::function<loops::Access(int, const Expr&)>& factor,
                                     const std::function<loops::Access(const Expr&)>& vector,
                                     bool skips_zeros = false) {
    std::vector<Accumulator> sums;
    for (int i = 0; i < tile_rows_; ++i) {
      sums.emplace_back(builder_, Reducer::sum, f32, lanes);
    }
    builder_.loop(steps.begin, steps.end, 1, [&](const Expr& step) {
      const Value shared = builder_.load(vector(step), lanes);
      for (int i = 0; i < tile_rows_; ++i) {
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

  /// Adds the chunk to the tile that starts at this row.
  void attend(const Expr& row) {
    const ColumnRange seen = batch_scores_->possible(row_of(row), row_of(row + tile_rows_ - 1));
    part_ = {builder_.name(sym::max(seen.begin - start_, 0) / width_) * width_,
             builder_.name(sym::max(sym::min(seen.end - start_, column_count_), 0))};

    for_each_panel([&](const Expr& left) {
      for (std::size_t i = 0; i < products_.size(); ++i) {
        score(i, row, left);
      }
    });
    builder_.loop(0, tile_rows_, 1, [&](const Expr& i) { weigh(row, i); });
    if (layout_.softmax) {
      online_softmax(row);
    }

    for (std::size_t i = 0; i < values_.size(); ++i) {
      const std::int64_t pitch = pitch_of(layout_.values[i]);
      const std::int64_t whole = pitch / width_ * width_;
      builder_.loop(0, whole, width_, [&](const Expr& left) { add_values(i, row, left, width_); });
      for (std::int64_t left = whole; left < pitch;) {
        const auto lanes = static_cast<int>(std::bit_floor<std::uint64_t>(pitch - left));
        add_values(i, row, left, lanes);
        left += lanes;
      }
    }
  }

  void for_each_panel(const std::function<void(const Expr&)>& body) {
    builder_.loop(part_.begin, part_.end, width_, body);
  }

  loops::Access panel(std::size_t scores, const Expr& i, const Expr& left) const {
    return {scores_[scores], i * chunk_columns_ + left};
  }

  void score(std::size_t product, const Expr& row, const Expr& left) {
    const HeadMatrix& matrix = layout_.products[product].rows;
    const std::int64_t pitch = pitch_of(matrix);
    const Product& buffers = products_[product];
    const std::vector<Value> scores = multiply_panels(
        {0, matrix.size}, width_,
        [&](int i, const Expr& step) {
          return loops::Access{buffers.rows, (row + i) * pitch + step};
        },
        [&](const Expr& step) {
          return loops::Access{buffers.columns, left * pitch + step * width_};
        });
    for (int i = 0; i < tile_rows_; ++i) {
      builder_.store(panel(product, i, left), scores[i]);
    }
  }

  Site site_at(Site& row, const Expr& left, bool is_whole) const {
    const Expr column = start_ + left;
    return {row,
            {column, 1, cpu::lanes_along(column_index(), width_),
             is_whole ? std::nullopt : std::optional(layout_.columns - column)}};
  }

  Site row_site(const Expr& row) {
    Site site = batch_scores_->row(head_of(row), row_of(row));
    std::ranges::for_each(problem_.scores.table.passes[0].row_terms, [&](TermId id) { site[id]; });
    return site;
  }

  /// Turns the products of one row of a tile into its weights, and updates its row max.
  void weigh(const Expr& row, const Expr& i) {
    const Scores& formula = problem_.scores;
    Site own = row_site(row + i);
    const ColumnRange plain = batch_scores_->certain(row_of(row + i), row_of(row + i));

    const Value before = builder_.load({row_maxes_, row + i});
    const BufferId highest = local("highest", width_);
    builder_.store({highest, 0}, builder_.widen(before, width_));
    for_each_panel([&](const Expr& left) {
      const auto apply_formula = [&](bool is_plain) {
        Site site = site_at(own, left, is_plain);
        for (std::size_t j = 0; j < products_.size(); ++j) {
          site.define(formula.products[j], builder_.load(panel(j, i, left), width_));
        }
        for (std::size_t j = 0; j < values_.size(); ++j) {
          const Value weights = is_plain ? builder_.apply(mul, {site[formula.plain_weights[j]],
                                                                number(formula.plain_scale)})
                                         : site[formula.weights[j]];
          builder_.store(panel(j, i, left), builder_.widen(weights, width_));
          builder_.store({highest, 0}, higher(builder_.load({highest, 0}, width_), weights));
        }
      };
      const Expr is_plain = both(sym::less_equal(plain.begin, start_ + left),
                                 sym::less_equal(start_ + left + width_, plain.end));
      builder_.branch(
          formula.adds_data ? 0 : is_plain, [&] { apply_formula(true); },
          [&] { apply_formula(false); });
    });
    if (!layout_.softmax) {
      return;
    }

    Value row_max = builder_.load({highest, 0}, width_);
    for (int half = width_ / 2; half > 0; half /= 2) {
      row_max = higher(builder_.slice(row_max, 0, half), builder_.slice(row_max, half, half));
    }
    builder_.store({row_maxes_, row + i}, row_max);
    builder_.store({rescales_, i}, builder_.apply(sub, {before, row_max}));
  }

  /// Turns a tile's scores into probabilities, and the rise of each row max into the factor that
  /// rescales its earlier sums. It follows `weigh` for all rows, so that none waits for its max.
  void online_softmax(const Expr& row) {
    builder_.store({rescales_, 0},
                   builder_.apply(exp, {builder_.load({rescales_, 0}, tile_rows_)}));

    builder_.loop(0, tile_rows_, 1, [&](const Expr& i) {
      Site own = row_site(row + i);
      const Value row_max = builder_.load({row_maxes_, row + i});
      Accumulator sum(builder_, Reducer::sum, f32, width_);
      for_each_panel([&](const Expr& left) {
        const Value score = builder_.load(panel(0, i, left), width_);
        Value weights = builder_.apply(exp, {builder_.apply(sub, {score, row_max})});
        sum.add({weights});
        if (problem_.scores.factor) {
          weights =
              builder_.apply(mul, {weights, site_at(own, left, false)[*problem_.scores.factor]});
        }
        builder_.store(panel(0, i, left), weights);
      });
      const Value total = builder_.fold(add, sum.partial().state[0]);
      rescale_and_add({totals_, row + i}, builder_.load({rescales_, i}), total);
    });
  }

  void add_values(std::size_t matrix, const Expr& row, const Expr& left, int lanes) {
    const std::int64_t pitch = pitch_of(layout_.values[matrix]);
    const auto add_them = [&](bool skips_zeros) {
      const std::vector<Value> sums = multiply_panels(
          part_, lanes, [&](int i, const Expr& column) { return panel(matrix, i, column); },
          [&](const Expr& column) { return loops::Access{values_[matrix], column * pitch + left}; },
          skips_zeros);
      for (int i = 0; i < tile_rows_; ++i) {
        rescale_and_add({sums_[matrix], (row + i) * pitch + left},
                        layout_.softmax ? builder_.load({rescales_, i}) : number(1), sums[i]);
      }
    };
    builder_.branch(values_are_harmless_, [&] { add_them(false); }, [&] { add_them(true); });
  }

  void rescale_and_add(const loops::Access& total, Value rescale, Value more) {
    const Value rescaled = builder_.apply(mul, {builder_.load(total, more.type.lanes), rescale});
    builder_.store(total, builder_.accumulate(add, more, rescaled));
  }

  void finish_rows() {
    builder_.loop(0, row_count_, 1, [&](const Expr& row) {
      std::optional<Normalizer> normalize;
      if (layout_.softmax) {
        const RowState state = {builder_.load({row_maxes_, row}), builder_.load({totals_, row})};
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
  const int tile_rows_;

  const int lanes_ = problem_.target.vector_bytes / static_cast<int>(sizeof(float));
  /// The vectors of a register tile. Only AVX-512 and NEON have 32 registers.
  const int width_ =
      lanes_ * (lanes_ == 16 || problem_.target.triple.starts_with("aarch64") ? 4 : 2);
  const std::int64_t largest_pitch_ = largest_pitch();
  const std::int64_t chunk_columns_ =
      std::min(chunk_elements / largest_pitch_ / width_ * width_, most_chunk_columns);
  const std::int64_t most_rows_ = block_elements / largest_pitch_ / tile_rows_ * tile_rows_;

  const std::int64_t group_ = problem_.sharing_heads;
  const Expr rows_ = layout_.rows * group_;
  const Expr column_heads_ = sym::max(layout_.heads / group_, 1);

  /// Blocks are as long as they can be while every thread has one.
  const Expr heads_ = layout_.batch * column_heads_;
  const Expr wanted_blocks_ = sym::max(
      ceil_div(rows_, most_rows_), ceil_div(problem_.target.compute_units, sym::max(heads_, 1)));
  const Expr block_rows_ =
      sym::max(ceil_div(ceil_div(rows_, sym::max(wanted_blocks_, 1)), tile_rows_), 1) * tile_rows_;
  const Expr blocks_ = sym::max(ceil_div(rows_, block_rows_), 1);
  const Expr tasks_ = heads_ * blocks_;

  Scope scope_{problem_.scores.table, start_kernel()};
  KernelBuilder& builder_ = scope_.builder;
  std::vector<Product> products_;
  std::vector<BufferId> values_;
  /// For each row of the block, over the columns so far: the weighted sums of the values, the row
  /// max, and the sum of the probabilities.
  std::vector<BufferId> sums_;
  const BufferId row_maxes_ = local("row_maxes", most_rows_);
  const BufferId totals_ = local("totals", most_rows_);
  /// For each row of the tile. The weights take the places of the products.
  std::vector<BufferId> scores_;
  const BufferId rescales_ = local("rescales", tile_rows_);

  // The task.
  Expr batch_;
  Expr first_head_;
  Expr top_;
  Expr row_count_;
  std::optional<BatchScores> batch_scores_;

  // The chunk, and the part of it that the tile sees.
  Expr start_;
  Expr column_count_;
  ColumnRange part_;
  /// Whether the chunk has no value that a masked key's probability of 0 would turn into NaN.
  Expr values_are_harmless_;
};

}  // namespace

std::vector<Variant> cpu_variants(const std::shared_ptr<const Problem>& problem) {
  const auto with_tiles_of = [&](int rows) {
    return [=] { return problem->with_tables({{Writer(*problem, rows).run()}}); };
  };
  const Expr has_one_row = sym::equal(problem->layout.rows * problem->sharing_heads, 1);
  std::vector<Variant> variants = {{"attention of one row", has_one_row, with_tiles_of(1)},
                                   {"attention", 1, with_tiles_of(usual_tile_rows)}};
  return variants;
}

}  // namespace braze::schedule::attention
