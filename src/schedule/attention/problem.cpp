#include "schedule/attention/problem.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/dtype.h"
#include "schedule/lower/passes.h"

namespace braze::schedule::attention {
namespace {

using enum ScalarOp;

/// Of the kernel that fills a table.
constexpr int block_diagonals = 256;

loops::Kernel table_kernel(const Problem& problem, const Scores::Diagonals& diagonals) {
  loops::Kernel kernel = problem.kernel("attention_diagonals");
  kernel.blocks = ceil_div(diagonals.count(), block_diagonals);
  kernel.threads = std::min(block_diagonals, problem.target.max_block_threads);
  const int threads = kernel.threads;

  // The last row of a wider matrix would meet every diagonal.
  Scope scope(diagonals.table, std::move(kernel));
  const Expr first = loops::block_index() * block_diagonals;
  const Expr end = sym::min(first + block_diagonals, diagonals.count());
  scope.builder.loop(first + loops::thread_index(), end, threads, [&](const Expr& index) {
    Site row(scope, {problem.layout.rows - 1});
    row.bind(attention_batch(), index / diagonals.length / diagonals.heads);
    row.bind(attention_head(), index / diagonals.length % diagonals.heads);
    const Expr last = problem.layout.rows + problem.layout.columns - 2;
    const Expr column = sym::max(sym::min(index % diagonals.length - diagonals.margin, last), 0);
    Site site(row, {column, sym::less(0, problem.layout.columns), {column_index()}});
    const Write& write = diagonals.table.formula.writes[0];
    scope.builder.store({write.buffer, index}, site[write.value]);
  });
  return std::move(scope.builder).finish();
}

/// Whether the row's probabilities are NaN, and 0 is chosen in place of each.
Value is_chosen_away(KernelBuilder& builder, const Problem& problem, Site& row, Value is_nan) {
  const Scores& formula = problem.scores;
  const Expr columns = varies_with(formula.table.formula, *formula.choice, column_index())
                           ? problem.layout.columns
                           : sym::min(problem.layout.columns, 1);
  std::ranges::for_each(formula.table.passes[0].row_terms, [&](TermId id) { row[id]; });
  Accumulator kept(builder, Reducer::max, f32, 1);
  builder.loop(0, columns * holds(builder, is_nan), 1, [&](const Expr& column) {
    kept.add({Site(row, {column, 1, {column_index()}})[*formula.choice]});
  });
  const Value keeps_none = builder.apply(less, {kept.partial().state[0], number(builder, 1)});
  return builder.apply(bit_and, {is_nan, keeps_none});
}

}  // namespace

Problem::Problem(const AttentionGroup& group, const device::Target& target)
    : layout(group.layout),
      target(target),
      type(group.formula.buffers[0]),
      scores(analyse_scores(group, target)) {
  for (const auto& [rows, columns] : layout.products) {
    sharing_heads = std::gcd(sharing_heads, columns.group);
  }
  for (const HeadMatrix& values : layout.values) {
    sharing_heads = std::gcd(sharing_heads, values.group);
  }
}

loops::Kernel Problem::kernel(const std::string& name, const std::vector<DType>& scratch) const {
  std::vector<DType> buffers = scores.table.formula.buffers;
  buffers.insert(buffers.end(), scratch.begin(), scratch.end());
  return kernel_taking(name, buffers, scores.table.formula.sizes);
}

Kernels Problem::with_tables(Kernels kernels) const {
  for (std::size_t i = 0; i < scores.diagonals.size(); ++i) {
    const auto place = static_cast<std::ptrdiff_t>(i);
    kernels.kernels.insert(kernels.kernels.begin() + place,
                           table_kernel(*this, scores.diagonals[i]));
    const DType type = scores.table.formula[scores.diagonals[i].read].type;
    kernels.scratch.insert(kernels.scratch.begin() + place, {type, scores.diagonals[i].count()});
  }
  return kernels;
}

BatchScores::BatchScores(Scope& scope, const Problem& problem, const Expr& batch)
    : scope_(scope), problem_(problem), indices_{{attention_batch(), batch}} {
  KernelBuilder& builder = scope.builder;
  Site site = row(0, 0);
  for (const auto& [symbol, term, bound] : problem.scores.lengths) {
    const Value most = builder.index(bound, i64);
    const Value least = builder.index(-bound, i64);
    const Value clamped =
        builder.apply(max, {builder.apply(min, {builder.cast(site[term], i64), most}), least});
    indices_[symbol] = builder.checked(builder.apply(add, {clamped, most}), 2 * bound + 1) - bound;
  }
}

Site BatchScores::row(const Expr& head, const Expr& row) const {
  Site site(scope_, {row});
  site.bind(attention_head(), head);
  for (const auto& [symbol, index] : indices_) {
    site.bind(symbol, index);
  }
  return site;
}

ColumnRange BatchScores::named(const ColumnRange& range) const {
  const auto name = [&](const Expr& index) {
    return scope_.builder.name(sym::max(substitute(index, indices_), 0), sym::non_negative);
  };
  return {name(range.begin), name(range.end)};
}

ColumnRange BatchScores::possible(const Expr& first, const Expr& last) const {
  return named(
      of_any_row(problem_.scores.visibility.possible, first, last, problem_.layout.columns));
}

ColumnRange BatchScores::certain(const Expr& first, const Expr& last) const {
  return named(
      of_every_row(problem_.scores.visibility.certain, first, last, problem_.layout.columns));
}

Visibility BatchScores::surveyed_range(const Expr& first, const Expr& last) const {
  const ColumnRange& range = problem_.scores.survey->range;
  const ColumnRange possible = named(of_any_row(range, first, last, problem_.layout.columns));
  return {possible, named(of_every_row(range, first, last, problem_.layout.columns))};
}

Normalizer::Normalizer(KernelBuilder& builder, const Problem& problem, Site& row, RowState state)
    : builder_(builder), factor_(number(builder, 1)) {
  Value total = state.total;
  if (problem.scores.sink) {
    const Value sink = row[*problem.scores.sink];
    const Value highest = builder.apply(max, {state.row_max, sink});
    const auto power = [&](Value score) {
      return builder.apply(exp, {builder.apply(sub, {score, highest})});
    };
    factor_ = power(state.row_max);
    total = builder.apply(fma, {total, factor_, power(sink)});
  }
  factor_ = builder.apply(div, {factor_, total});

  using enum graph::AttentionLayout::Softmax::Zeroed;
  const Value zero = number(builder, 0);
  const Value is_nan = builder.apply(bit_not, {builder.apply(less, {zero, total})});
  if (problem.layout.softmax->zeroed == with_any_nan) {
    is_zero_ = is_nan;
    return;
  }
  if (problem.scores.choice) {
    is_zero_ = is_chosen_away(builder, problem, row, is_nan);
  }
  const Value is_empty = problem.layout.softmax->zeroed == seeing_no_key
                             ? builder.apply(equal, {total, zero})
                             : builder.index(sym::equal(problem.layout.columns, 0), boolean);
  factor_ = builder.apply(select, {is_empty, zero, factor_});
}

Value Normalizer::operator()(Value sums) const {
  const Value mean = builder_.apply(mul, {sums, factor_});
  return is_zero_ ? builder_.apply(select, {*is_zero_, number(builder_, 0), mean}) : mean;
}

void store_statistics(KernelBuilder& builder, const Problem& problem, const Expr& row,
                      const Expr& condition, RowState state) {
  if (problem.layout.softmax->has_statistics) {
    const Value is_blind = builder.apply(equal, {state.total, number(builder, 0)});
    builder.store({1, row, condition},
                  builder.apply(select, {is_blind, number(builder, -HUGE_VAL), state.row_max}));
    builder.store({2, row, condition}, state.total);
  }
}

}  // namespace braze::schedule::attention
