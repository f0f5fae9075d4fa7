#include "schedule/attention/gpu_row.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "schedule/attention/gpu_pieces.h"
#include "schedule/lower/team.h"

namespace braze::schedule::attention {
namespace {

using enum ScalarOp;
using loops::BufferId;

/// Of the keys that a thread has in flight, and as many for the values: 64 registers in all.
constexpr int loaded_bytes = 128;

/// Each team keeps an online softmax of its own columns, and those are merged at the end.
class RowWriter {
 public:
  RowWriter(Scope& scope, const Problem& problem, const RowTiling& tiling)
      : builder_(scope.builder),
        problem_(problem),
        tiling_(tiling),
        scores_(scope, problem, batch_) {}

  void run() && {
    builder_.store({sums_, 0}, number(0, lanes));
    builder_.store({row_max_, 0}, number(lowest_row_max));
    builder_.store({total_, 0}, number(0));
    const Value query = builder_.cast(part_of(layout_.products[0].rows, row_), f32);
    std::ranges::for_each(problem_.scores.table.passes[0].row_terms, [&](TermId id) { site_[id]; });

    const ColumnRange seen = scores_.possible(row_, row_);
    const int step = tiling_.step_columns();
    const Expr piece = loops::block_index() % tiling_.pieces;
    builder_.loop(seen.begin + piece * step, seen.end, tiling_.pieces * step,
                  [&](const Expr& left) {
                    add_columns(query, left + sharers_.number() * tiling_.team_columns, seen.end);
                  });
    finish();
  }

 private:
  static constexpr int lanes = RowTiling::lanes;

  Value number(double value, int count = 1) { return attention::number(builder_, value, count); }

  BufferId local(const char* name, int count) {
    return builder_.allocate(name, loops::Space::local, f32, count);
  }

  Value part_of(const HeadMatrix& matrix, const Expr& line) {
    return builder_.load({matrix.tensor, matrix.offset(batch_, head_, line) + element_,
                          sym::less(element_, matrix.size)},
                         lanes);
  }

  Value power(Value score, Value row_max) {
    const Value exponent = builder_.apply(sub, {score, row_max});
    return builder_.apply(exp2, {builder_.apply(mul, {exponent, number(std::numbers::log2e)})},
                          /*is_approximate=*/true);
  }

  void add_columns(Value query, const Expr& first, const Expr& end) {
    const Scores& formula = problem_.scores;
    std::vector<Value> products;
    std::vector<Value> values;
    for (int i = 0; i < tiling_.team_columns; ++i) {
      // Those past the end are hidden.
      const Expr column = builder_.name(sym::min(first + i, end - 1), {0, INT32_MAX});
      products.push_back(part_of(layout_.products[0].columns, column));
      values.push_back(part_of(layout_.values[0], column));
    }
    for (Value& key : products) {
      key = builder_.fold(add, builder_.apply(mul, {builder_.cast(key, f32), query}));
    }
    if (sharers_.needs_barrier(problem_.target)) {
      builder_.barrier();
    }
    std::vector<Partial> whole = {{Reducer::sum, {builder_.pack(std::move(products))}}};
    sharers_.merge(builder_, problem_.target, whole, true);

    std::vector<Value> scores;
    std::vector<Value> factors;
    for (int i = 0; i < tiling_.team_columns; ++i) {
      Site site(site_, {first + i, sym::less(first + i, layout_.columns), {column_index()}});
      site.define(formula.products[0], builder_.lane(whole[0].state[0], i));
      scores.push_back(site[formula.weights[0]]);
      factors.push_back(formula.factor ? site[*formula.factor] : number(1));
    }

    const Value before = builder_.load({row_max_, 0});
    const Value row_max = builder_.apply(max, {before, builder_.fold(max, builder_.pack(scores))});
    const Value rescale = power(before, row_max);
    Value total = builder_.apply(mul, {builder_.load({total_, 0}), rescale});
    Value sums = builder_.apply(mul, {builder_.load({sums_, 0}, lanes), rescale});
    for (int i = 0; i < tiling_.team_columns; ++i) {
      const Value probability = power(scores[i], row_max);
      total = builder_.apply(add, {total, probability});
      const Value weight = builder_.apply(mul, {probability, factors[i]});
      const Value more = builder_.apply(fma, {builder_.cast(values[i], f32), weight, sums});
      const Value is_hidden = builder_.apply(equal, {scores[i], number(-HUGE_VAL)});
      sums = builder_.apply(select, {is_hidden, sums, more});
    }
    builder_.store({row_max_, 0}, row_max);
    builder_.store({total_, 0}, total);
    builder_.store({sums_, 0}, sums);
  }

  void finish() {
    const Team teams{tiling_.teams(), tiling_.team_threads};
    const Value own_max = builder_.load({row_max_, 0});
    std::vector<Partial> highest = {{Reducer::max, {own_max}}};
    teams.merge(builder_, problem_.target, highest, true);

    const Value rescale = power(own_max, highest[0].state[0]);
    std::vector<Partial> all = {
        {Reducer::sum, {builder_.apply(mul, {builder_.load({sums_, 0}, lanes), rescale})}},
        {Reducer::sum, {builder_.apply(mul, {builder_.load({total_, 0}), rescale})}}};
    teams.merge(builder_, problem_.target, all, false);

    const RowState state = {highest[0].state[0], all[1].state[0]};
    const HeadMatrix& result = layout_.results[0];
    const Expr leads = sym::equal(loops::thread_index(), 0);
    const Expr stores = sym::less(loops::thread_index() * lanes, result.size);
    if (tiling_.pieces != 1) {
      const Expr start = loops::block_index() * piece_pitch(problem_);
      builder_.store({problem_.first_scratch(), start + element_, stores}, all[0].state[0]);
      store_piece_state(builder_, problem_, start, leads, state);
      return;
    }
    const Value mean = Normalizer(builder_, problem_, site_, state)(all[0].state[0]);
    builder_.store({result.tensor, result.offset(batch_, head_, row_) + element_, stores},
                   builder_.cast(mean, problem_.type));
    store_statistics(builder_, problem_, position_, leads, state);
  }

  KernelBuilder& builder_;
  const Problem& problem_;
  const RowTiling& tiling_;
  const graph::AttentionLayout& layout_ = problem_.layout;

  /// The threads that share a column.
  const Team sharers_{tiling_.team_threads};
  const Expr element_ = sharers_.member() * lanes;
  const Expr position_ = builder_.name(loops::block_index() / tiling_.pieces, {0, INT32_MAX});
  const Expr batch_ = builder_.name(position_ / layout_.rows / layout_.heads, {0, INT32_MAX});
  const Expr head_ = builder_.name(position_ / layout_.rows % layout_.heads, {0, INT32_MAX});
  const Expr row_ = builder_.name(position_ % layout_.rows, {0, INT32_MAX});
  const BatchScores scores_;
  Site site_ = scores_.row(head_, row_);

  const BufferId sums_ = local("sums", lanes);
  const BufferId row_max_ = local("row_max", 1);
  const BufferId total_ = local("total", 1);
};

}  // namespace

RowTiling::RowTiling(const Problem& problem)
    : team_threads(static_cast<int>(std::bit_ceil<std::uint64_t>(
          std::max(problem.layout.products[0].rows.size, problem.layout.values[0].size) / lanes))),
      team_columns(loaded_bytes / lanes / static_cast<int>(size_of(problem.type))) {}

Kernels row_kernels(const Problem& problem, const RowTiling& tiling) {
  const graph::AttentionLayout& layout = problem.layout;
  const bool is_split = tiling.pieces != 1;
  loops::Kernel kernel = problem.kernel("attention", std::vector<DType>(is_split ? 1 : 0, f32));
  kernel.condition = tiling.condition;
  kernel.blocks = layout.batch * layout.heads * layout.rows * tiling.pieces;
  kernel.threads = RowTiling::threads;
  // Otherwise ptxas saves registers by starting the loads one after another.
  kernel.resident_blocks = 2;
  kernel.index_type = i32;
  kernel.has_coarse_functions = true;

  Scope scope(problem.scores.table, std::move(kernel));
  RowWriter(scope, problem, tiling).run();
  Kernels all = {{std::move(scope.builder).finish()}};
  if (is_split) {
    all.scratch = {pieces_scratch(problem, tiling.pieces)};
    all.kernels.push_back(merging_kernel(problem, tiling.pieces, tiling.condition));
  }
  return problem.with_tables(std::move(all));
}

}  // namespace braze::schedule::attention
