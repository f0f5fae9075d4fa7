// From a thread's sums to the results in memory.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "schedule/attention/gpu_item.h"
#include "schedule/attention/gpu_pieces.h"

namespace braze::schedule::attention {
namespace {

using enum ScalarOp;
using loops::FragmentLayout;

/// A warp stores so many elements of each of its rows at once: a whole line of the cache.
constexpr int staged_elements = 64;

/// A fragment's runs are narrow, so tensor cores' 16-bit results pass through shared memory.
bool is_staged(const Tiling& tiling) {
  return tiling.uses_tensor_cores && tiling.parts == 1 && tiling.is_aligned && tiling.pieces == 1;
}

int vector_lanes(const Problem& problem) {
  return problem.target.vector_bytes / static_cast<int>(size_of(problem.type));
}

class Finisher {
 public:
  Finisher(Scope& scope, const Item& item, const Sums& sums)
      : scope_(scope), item_(item), sums_(sums) {}

  void run() && {
    if (problem_.layout.softmax) {
      merge_totals();
    }
    for (int slot = 0; slot < slots_ && problem_.layout.softmax; ++slot) {
      const Item::Row row = item_.own_row(slot);
      const RowState state = {builder_.load({sums_.row_maxes, slot}),
                              builder_.load({sums_.totals, slot})};
      const Expr leads = both(row.exists, sym::equal(tiling_.scores.column_of(thread_, 0), 0));
      if (tiling_.pieces != 1) {
        store_piece_state(builder_, problem_, piece_start(row), leads, state);
      } else {
        Site site = item_.scores->row(row.head, row.row);
        normalizers_.emplace_back(builder_, problem_, site, state);
        store_statistics(builder_, problem_, item_.position_of(row), leads, state);
      }
    }

    const BufferId staging =
        is_staged(tiling_)
            ? builder_.allocate("staging", loops::Space::shared, problem_.type,
                                staging_bytes(problem_, tiling_) / size_of(problem_.type))
            : -1;
    for (const HeadMatrix& result : problem_.layout.results) {
      if (is_staged(tiling_)) {
        store_by_warps(result, staging);
      } else {
        store_by_threads(result);
      }
    }
  }

 private:
  Value number(double value, int lanes = 1) { return attention::number(builder_, value, lanes); }

  FragmentLayout layout_of(int result) const {
    return *builder_.kernel().buffers[sums_.values[result]].fragments;
  }

  Value is_nan(Value x) { return builder_.apply(not_equal, {x, x}); }

  /// Also does again the rare rows that the main loop gets wrong: those with a huge shift, those
  /// in which a hidden column's NaN or infinity has been multiplied by 0 or added to -inf, and
  /// those that have met the parts of an infinity.
  void merge_totals() {
    const Scores& formula = problem_.scores;
    const FragmentLayout layout = layout_of(0);
    const bool makes_nan = formula.can_hide || tiling_.parts > 1;
    std::vector<Value> own;
    for (int slot = 0; slot < slots_; ++slot) {
      own.push_back(builder_.load({sums_.totals, slot}));
    }
    for (int slot = 0; slot < slots_ && makes_nan; ++slot) {
      Value all = number(0);
      for_each_vector(layout, [&](int first, int lanes) {
        const Value part = builder_.load({sums_.values[0], layout.slot(slot, first)}, lanes);
        all = builder_.apply(add, {all, builder_.fold(add, part)});
      });
      own.push_back(all);
    }
    const std::vector<Value> merged = across_rows(builder_, item_, Reducer::sum, own);

    Value spoiled = builder_.index(0, i32);
    for (int slot = 0; slot < slots_; ++slot) {
      builder_.store({sums_.totals, slot}, merged[slot]);
      Value is_wrong =
          builder_.apply(less, {number(huge_shift), builder_.load({sums_.largest_shifts, slot})});
      if (makes_nan) {
        const Value has_nan = is_nan(merged[slots_ + slot]);
        const Value has_total = builder_.apply(bit_not, {is_nan(merged[slot])});
        is_wrong =
            builder_.apply(bit_or, {is_wrong, formula.adds_data || tiling_.parts > 1
                                                  ? has_nan
                                                  : builder_.apply(bit_and, {has_nan, has_total})});
      }
      spoiled = builder_.apply(select, {is_wrong, builder_.index(1, i32), spoiled});
    }

    builder_.loop(0, slots_ * builder_.checked(spoiled, 2), 1,
                  [&](const Expr& slot) { redo_row(slot); });
  }

  /// One column at a time, with no other thread.
  void redo_row(const Expr& slot) {
    const Scores& formula = problem_.scores;
    const auto& [rows, columns] = problem_.layout.products[0];
    const HeadMatrix& values = problem_.layout.values[0];
    const FragmentLayout layout = layout_of(0);
    const int run = layout.columns.run;

    Expr in_tile = 0;
    for (int each = 0; each < slots_; ++each) {
      in_tile = sym::select(sym::equal(slot, each), layout.row_of(thread_, each), in_tile);
    }
    const Item::Row row = item_.row_at(builder_.name(in_tile));
    Site own = item_.scores->row(row.head, builder_.name(row.row));

    // The sums, the row max and the total.
    const int count = layout.columns.slots();
    const BufferId again = builder_.allocate("again", loops::Space::local, f32, count + 2);
    for (int i = 0; i < count + 2; ++i) {
      builder_.store({again, i}, number(i == count ? lowest_row_max : 0));
    }

    const Expr end = sym::min(item_.left_of(item_.tiles), problem_.layout.columns);
    builder_.loop(item_.left_of(0), end, 1, [&](const Expr& column) {
      const auto element = [&](const HeadMatrix& matrix, const Expr& line, const Expr& i,
                               const Expr& exists) {
        return builder_.cast(
            builder_.load({matrix.tensor, matrix.offset(item_.batch, row.head, line) + i, exists}),
            f32);
      };
      const BufferId product = builder_.allocate("product", loops::Space::local, f32, 1);
      builder_.store({product, 0}, number(0));
      builder_.loop(0, rows.size, 1, [&](const Expr& i) {
        builder_.store({product, 0}, builder_.apply(fma, {element(rows, row.row, i, 1),
                                                          element(columns, column, i, 1),
                                                          builder_.load({product, 0})}));
      });

      Site site(own, {column, 1, {column_index()}});
      site.define(formula.products[0], builder_.load({product, 0}));
      const Value score = site[formula.weights[0]];
      const Value factor = formula.factor ? site[*formula.factor] : number(1);
      builder_.when(holds(builder_, builder_.apply(not_equal, {score, number(-HUGE_VAL)})), [&] {
        const Value before = builder_.load({again, count});
        const Value row_max = builder_.apply(max, {before, score});
        const auto power = [&](Value x) {
          return builder_.apply(exp, {builder_.apply(sub, {x, row_max})});
        };
        const Value rescale = power(before);
        const Value probability = power(score);
        const auto add_to = [&](int i, Value term) {
          builder_.store({again, i},
                         builder_.apply(fma, {builder_.load({again, i}), rescale, term}));
        };

        builder_.store({again, count}, row_max);
        add_to(count + 1, probability);
        const Value weight = builder_.apply(mul, {probability, factor});
        for (int i = 0; i < count; ++i) {
          const Expr place = layout.column_of(thread_, i);
          add_to(i, builder_.apply(mul, {weight, element(values, column, place,
                                                         sym::less(place, values.size))}));
        }
      });
    });

    for (int each = 0; each < slots_; ++each) {
      builder_.when(sym::equal(slot, each), [&] {
        for (int i = 0; i < count; i += run) {
          builder_.store({sums_.values[0], layout.slot(each, i)}, builder_.load({again, i}, run));
        }
        builder_.store({sums_.row_maxes, each}, builder_.load({again, count}));
        builder_.store({sums_.totals, each}, builder_.load({again, count + 1}));
      });
    }
  }

  Expr piece_start(const Item::Row& row) const {
    return (item_.position_of(row) * tiling_.pieces + item_.piece) * piece_pitch(problem_);
  }

  /// As it is stored.
  Value run_of(int result, int row, int slot) {
    const FragmentLayout layout = layout_of(result);
    const Value sums =
        builder_.load({sums_.values[result], layout.slot(row, slot)}, layout.columns.run);
    return tiling_.pieces != 1
               ? sums
               : builder_.cast(normalizers_.empty() ? sums : normalizers_[row](sums),
                               problem_.type);
  }

  void store_by_threads(const HeadMatrix& result) {
    const FragmentLayout layout = layout_of(result.tensor);
    const int lanes = tiling_.is_aligned ? layout.columns.run : 1;
    for (int slot = 0; slot < slots_; ++slot) {
      const Item::Row row = item_.own_row(slot);
      const bool is_piece = tiling_.pieces != 1;
      const Expr start =
          is_piece ? piece_start(row) : result.offset(item_.batch, row.head, row.row);
      builder_.when(row.exists, [&] {
        for (int first = 0; first < layout.columns.slots(); first += layout.columns.run) {
          const Value run = run_of(result.tensor, slot, first);
          for (int lane = 0; lane < layout.columns.run; lane += lanes) {
            const Expr element = layout.column_of(thread_, first + lane);
            builder_.store({is_piece ? problem_.first_scratch() : result.tensor, start + element,
                            sym::less(element, result.size)},
                           lanes == 1 ? builder_.lane(run, lane) : run);
          }
        }
      });
    }
  }

  void store_by_warps(const HeadMatrix& result, BufferId staging) {
    const FragmentLayout layout = layout_of(result.tensor);
    const int warp_threads = layout.warp_threads();
    const int warp_rows = tiling_.rows() / layout.rows.warps;
    const int lanes = vector_lanes(problem_);
    const int width = std::gcd(layout.columns.extent(), staged_elements);
    const int pitch = staged_elements + lanes;

    for (int left = 0; left < layout.columns.extent(); left += width) {
      builder_.barrier(warp_threads);
      for (int row = 0; row < slots_; ++row) {
        for (int i = 0; i < width / layout.columns.threads; i += layout.columns.run) {
          builder_.store(
              {staging, layout.row_of(thread_, row) * pitch + layout.column_of(thread_, i)},
              run_of(result.tensor, row, left / layout.columns.threads + i));
        }
      }
      builder_.barrier(warp_threads);

      for (int first = 0; first < warp_rows * width / lanes; first += warp_threads) {
        const Expr run = first + thread_ % warp_threads;
        const Expr in_tile = thread_ / warp_threads * warp_rows + run / (width / lanes);
        const Expr element = run % (width / lanes) * lanes;
        const Item::Row row = item_.row_at(in_tile);
        builder_.store(
            {result.tensor, result.offset(item_.batch, row.head, row.row) + left + element,
             both(row.exists, sym::less(left + element, result.size))},
            builder_.load({staging, in_tile * pitch + element}, lanes));
      }
    }
  }

  Scope& scope_;
  const Item& item_;
  const Sums& sums_;
  KernelBuilder& builder_ = scope_.builder;
  const Problem& problem_ = item_.problem;
  const Tiling& tiling_ = item_.tiling;
  const int slots_ = tiling_.scores.rows.slots();
  const Expr thread_ = loops::thread_index();

  /// For each of the thread's rows, if it has the whole of a softmax.
  std::vector<Normalizer> normalizers_;
};

}  // namespace

void finish_item(Scope& scope, const Item& item, const Sums& sums) {
  Finisher(scope, item, sums).run();
}

// With one more vector in each row, a fragment's rows meet different banks.
std::int64_t staging_bytes(const Problem& problem, const Tiling& tiling) {
  return is_staged(tiling) ? tiling.rows() * (staged_elements + vector_lanes(problem)) *
                                 static_cast<std::int64_t>(size_of(problem.type))
                           : 0;
}

}  // namespace braze::schedule::attention
