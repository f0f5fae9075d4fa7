// From a thread's sums to the results in memory.
#include <algorithm>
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

class Finisher {
 public:
  Finisher(Scope& scope, const Item& item, const Sums& sums)
      : scope_(scope), item_(item), sums_(sums) {}

  void run() && {
    if (problem_.layout.softmax) {
      merge_totals();
    } else if (tiling_.parts > 1) {
      redo_rows_if(is_nan(sum_of_all()), scope_, item_, sums_);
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

  Value either(Value a, Value b) { return builder_.apply(bit_or, {a, b}); }

  /// Of the thread's part of one row of all results. Any NaN shows in it.
  Value sum_of_row(int slot) {
    Value all = number(0);
    for (int result = 0; result < std::ssize(sums_.values); ++result) {
      const FragmentLayout layout = layout_of(result);
      for_each_vector(layout, [&](int first, int lanes) {
        const Value part = builder_.load({sums_.values[result], layout.slot(slot, first)}, lanes);
        all = builder_.apply(add, {all, builder_.fold(add, part)});
      });
    }
    return all;
  }

  Value sum_of_all() {
    Value all = sum_of_row(0);
    for (int slot = 1; slot < slots_; ++slot) {
      all = builder_.apply(add, {all, sum_of_row(slot)});
    }
    return all;
  }

  /// Also does again the rows with a huge shift, those in which a hidden column's NaN or infinity
  /// has been multiplied by 0 or added to -inf, those that have met the parts of an infinity, and
  /// those in which a column that was left out may count after all.
  void merge_totals() {
    const Scores& formula = problem_.scores;
    std::vector<Value> own;
    const bool makes_nan = formula.can_hide || tiling_.parts > 1;
    for (int slot = 0; slot < slots_; ++slot) {
      own.push_back(builder_.load({sums_.totals, slot}));
    }
    for (int slot = 0; slot < slots_ && makes_nan; ++slot) {
      own.push_back(sum_of_row(slot));
    }
    const std::vector<Value> merged = across_rows(builder_, item_, Reducer::sum, own);

    Value is_wrong = builder_.index(0, boolean);
    for (int slot = 0; slot < slots_; ++slot) {
      builder_.store({sums_.totals, slot}, merged[slot]);
      const Value shift = builder_.load({sums_.largest_shifts, slot});
      is_wrong = either(is_wrong, builder_.apply(less, {number(huge_shift), shift}));
      if (makes_nan) {
        Value has_nan = is_nan(merged[slots_ + slot]);
        if (!formula.adds_data && tiling_.parts == 1) {
          has_nan =
              builder_.apply(bit_and, {has_nan, builder_.apply(bit_not, {is_nan(merged[slot])})});
        }
        is_wrong = either(is_wrong, has_nan);
      }
      if (sums_.highest_left_out) {
        const Value highest = builder_.load({*sums_.highest_left_out, 0});
        const Value exponent =
            builder_.apply(sub, {highest, builder_.load({sums_.row_maxes, slot})});
        const Value vanishes = builder_.apply(less, {exponent, number(least_exponent)});
        const Value counts = builder_.apply(bit_not, {vanishes});
        const Value exists = builder_.index(item_.left_out->exists, boolean);
        is_wrong = either(is_wrong, builder_.apply(bit_and, {exists, counts}));
      }
    }
    redo_rows_if(is_wrong, scope_, item_, sums_);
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
    const int lanes =
        tiling_.is_aligned || tiling_.narrow_lanes >= layout.columns.run ? layout.columns.run : 1;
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
    const int lanes = problem_.vector_lanes();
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
  return is_staged(tiling) ? tiling.rows() * (staged_elements + problem.vector_lanes()) *
                                 static_cast<std::int64_t>(size_of(problem.type))
                           : 0;
}

}  // namespace braze::schedule::attention
