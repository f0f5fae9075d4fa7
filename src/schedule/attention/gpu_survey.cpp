#include "schedule/attention/gpu_survey.h"

#include <algorithm>
#include <cmath>

#include "schedule/lower/passes.h"

namespace braze::schedule::attention {
namespace {

using enum ScalarOp;

/// For each compute unit. With fewer scores, testing each one's masks costs less than a launch.
constexpr int least_scores = 1 << 16;
/// With fewer, the one tile of columns is hardly ever whole.
constexpr int least_columns = 64;

/// A block takes a run of rows, each by a few threads, which judge a vector of columns at a time.
constexpr int run_rows = 32;
constexpr int row_threads = 8;
constexpr int block_threads = run_rows * row_threads;
constexpr int lanes = 8;

/// A record is the possible range and the certain one. Its *ceiling* is the highest level among the
/// columns that it leaves out.
constexpr int record_size = 4;
/// Up to so many blocks find the longest query of a head, and as many its longest key. Fewer fill
/// in the others' results.
constexpr int norm_pieces = 4;

/// Both the row's highest score and a masked one may be off their levels, and both are rounded.
constexpr double gain_margin = 2.01;

enum Scratch : std::uint8_t { ranges, ceilings, norms };

}  // namespace

Survey::Survey(const Problem& problem, const Tiling& tiling)
    : problem_(problem),
      tiling_(tiling),
      is_made_(both(sym::less_equal(least_columns, layout_.columns),
                    sym::less_equal(ceil_div(Expr(least_scores) * problem.target.compute_units,
                                             sym::max(layout_.columns, 1)),
                                    layout_.batch * layout_.heads * layout_.rows))) {
  const auto varies = [&](const Expr& index) {
    const Formula& formula = problem.scores.table.formula;
    return varies_with(formula, terms_.level, index) || varies_with(formula, terms_.is_open, index);
  };
  batch_ = varies(attention_batch()) || !problem.scores.lengths.empty() ? layout_.batch : 1;
  heads_ = varies(attention_head()) ? layout_.heads : 1;
  runs_ = varies(row_index()) ? ceil_div(layout_.rows, run_rows) : 1;
  records_ = batch_ * heads_ * runs_;
  norms_ = terms_.gain ? layout_.batch * layout_.heads * 2 : 0;
  pieces_ =
      sym::min(sym::max(sym::max(layout_.rows, layout_.columns) / block_threads, 1), norm_pieces);
}

std::vector<Kernels::Scratch> Survey::scratch() const {
  return {{i32, records_ * record_size}, {f32, records_}, {f32, sym::max(norms_ * norm_pieces, 1)}};
}

loops::Kernel Survey::kernel() const {
  loops::Kernel kernel = problem_.kernel("attention_survey", {i32, f32, f32});
  kernel.blocks = is_made_ * (records_ + norms_ * pieces_);
  kernel.threads = block_threads;
  kernel.condition = tiling_.condition;
  kernel.index_type = tiling_.index_type;

  Scope scope(problem_.scores.table, std::move(kernel));
  const Expr block = loops::block_index();
  if (terms_.gain) {
    scope.builder.branch(
        sym::less(block, records_), [&] { survey_rows(scope, block); },
        [&] { measure_rows(scope, block - records_); });
  } else {
    survey_rows(scope, block);
  }
  return std::move(scope.builder).finish();
}

Value Survey::level_at(Scope& scope, Site& row, const Position& column) const {
  Site site(row, column);
  site.define(problem_.scores.products[0], number(scope.builder, 0));
  return site[terms_.level];
}

void Survey::survey_rows(Scope& scope, const Expr& record) const {
  KernelBuilder& builder = scope.builder;
  const Team team{runs_ == 1 ? block_threads : row_threads};
  const BatchScores scores(scope, problem_, record / runs_ / heads_);
  const Expr row =
      builder.name(sym::min(record % runs_ * run_rows + team.number(), layout_.rows - 1));
  Site own = scores.row(record / runs_ % heads_, row);
  std::ranges::for_each(problem_.scores.table.passes[0].row_terms, [&](TermId id) { own[id]; });
  const ColumnRange possible = scores.possible(row, row);

  // The ends of the possible and of the open vectors, and then the other findings.
  std::vector<Accumulator> found;
  for (const auto& [reducer, type] : {std::pair(Reducer::min, i32),
                                      {Reducer::max, i32},
                                      {Reducer::min, i32},
                                      {Reducer::max, i32},
                                      {Reducer::sum, i32},
                                      {Reducer::max, i32},
                                      {Reducer::max, f32}}) {
    found.emplace_back(builder, reducer, type, 1);
  }
  enum : std::uint8_t { first, end, first_open, open_end, opens, has_open, ceiling };

  const auto judge = [&](const Expr& column, std::optional<Expr> count) {
    const Position position{column, 1, {column_index(), lanes}, std::move(count)};
    const Value level = builder.fold(max, level_at(scope, own, position));
    const Value is_open = builder.cast(Site(own, position)[terms_.is_open], i32);
    const Value is_faint = builder.apply(less_equal, {level, number(builder, faint_score)});
    const Value counts = builder.apply(bit_not, {is_faint});
    const Value all_are_open = builder.cast(builder.fold(min, is_open), boolean);

    const Value left = builder.index(column, i32);
    const Value right = builder.index(column + lanes, i32);
    found[first].add_if(counts, {left});
    found[end].add_if(counts, {right});
    found[first_open].add_if(all_are_open, {left});
    found[open_end].add_if(all_are_open, {right});
    found[opens].add_if(all_are_open, {builder.index(lanes, i32)});
    found[has_open].add({builder.fold(max, is_open)});
    found[ceiling].add_if(is_faint, {level});
  };
  const Expr start = builder.name((possible.begin / lanes + team.member()) * lanes);
  builder.loop(start, possible.end, team.size * lanes, [&](const Expr& column) {
    builder.branch(
        sym::less_equal(column + lanes, layout_.columns), [&] { judge(column, std::nullopt); },
        [&] { judge(column, layout_.columns - column); });
  });

  std::vector<Partial> of_row = partials_of(found);
  team.merge(builder, problem_.target, of_row, true);
  const auto total = [&](int finding) { return of_row[finding].state[0]; };
  const Value zero = builder.index(0, i32);
  const Value has_no_gap = builder.apply(
      equal, {builder.apply(add, {total(first_open), total(opens)}), total(open_end)});
  // A row whose columns are all masked attends to them after all, unless they are hidden.
  const Value can_skip =
      builder.apply(bit_or, {builder.apply(less, {zero, total(has_open)}),
                             builder.apply(equal, {total(ceiling), number(builder, -HUGE_VAL)})});

  std::vector<Partial> of_run = {
      of_row[first],
      of_row[end],
      {Reducer::max, {total(first_open)}},
      {Reducer::min, {builder.apply(select, {has_no_gap, total(open_end), zero})}},
      {Reducer::max,
       {builder.apply(select, {can_skip, total(ceiling), number(builder, HUGE_VAL)})}}};
  Team{block_threads / team.size, team.size}.merge(builder, problem_.target, of_run, false);

  const Expr leads = sym::equal(loops::thread_index(), 0);
  const Value columns = builder.index(layout_.columns, i32);
  for (int i = 0; i < record_size; ++i) {
    builder.store({problem_.first_scratch() + ranges, record * record_size + i, leads},
                  builder.apply(min, {builder.apply(max, {of_run[i].state[0], zero}), columns}));
  }
  builder.store({problem_.first_scratch() + ceilings, record, leads}, of_run.back().state[0]);
}

// It reads the rows only if a third of them may be left out, going by two scores. Otherwise their
// norm is taken for infinite, and none is.
void Survey::measure_rows(Scope& scope, const Expr& record) const {
  KernelBuilder& builder = scope.builder;
  const Expr norm = builder.name(record / pieces_, sym::non_negative);
  const Expr matrix = norm / 2;
  const Expr batch = matrix / layout_.heads;
  const Expr head = matrix % layout_.heads;
  const BatchScores scores(scope, problem_, batch);
  const auto is_soft_at = [&](const Expr& row, const Expr& column) {
    Site own = scores.row(head, row);
    const Value level = level_at(scope, own, {column, 1, {column_index()}});
    return builder.apply(bit_and, {builder.apply(less_equal, {level, number(builder, faint_score)}),
                                   builder.apply(less, {number(builder, -HUGE_VAL), level})});
  };
  const Value is_worth_it = builder.apply(
      bit_or,
      {is_soft_at(0, 2 * layout_.columns / 3), is_soft_at(layout_.rows - 1, layout_.columns / 3)});
  const Expr wanted = holds(builder, is_worth_it);

  Accumulator longest(builder, Reducer::max, f32, 1);
  longest.add(
      {builder.apply(select, {is_worth_it, number(builder, 0), number(builder, HUGE_VAL)})});
  const auto measure = [&](const HeadMatrix& rows, const Expr& count) {
    // Of heads that share their rows, each takes a part.
    const Expr piece = head % rows.group * pieces_ + record % pieces_;
    const int vector = problem_.target.vector_bytes / static_cast<int>(size_of(problem_.type));
    builder.loop(
        piece * block_threads + loops::thread_index(), count * wanted,
        rows.group * pieces_ * block_threads, [&](const Expr& row) {
          Accumulator squares(builder, Reducer::sum, f32, vector);
          builder.loop(
              0, rows.size, vector,
              [&](const Expr& element) {
                const Value part = builder.cast(
                    builder.load({rows.tensor, rows.offset(batch, head, row) + element}, vector),
                    f32);
                squares.add({builder.apply(mul, {part, part})});
              },
              /*unroll=*/8);
          longest.add({builder.fold(add, squares.partial().state[0])});
        });
  };
  builder.branch(
      sym::equal(norm % 2, 0), [&] { measure(layout_.products[0].rows, layout_.rows); },
      [&] { measure(layout_.products[0].columns, layout_.columns); });

  std::vector<Partial> all = {longest.partial()};
  Team{block_threads}.merge(builder, problem_.target, all, true);
  const Expr slot = record % pieces_ + loops::thread_index() * pieces_;
  builder.store(
      {problem_.first_scratch() + norms, norm * norm_pieces + slot, sym::less(slot, norm_pieces)},
      all[0].state[0]);
}

Visibility Survey::read(KernelBuilder& builder, const Expr& batch, const Expr& head,
                        const Expr& top, const Visibility& before) const {
  const Expr matrix = (batch_ == 1 ? 0 : batch) * heads_ + (heads_ == 1 ? 0 : head);
  std::vector<Value> ends;
  Value ceiling = number(builder, -HUGE_VAL);
  for (int row = 0; row < (runs_ == 1 ? 1 : tiling_.rows()); row += run_rows) {
    const Expr record =
        matrix * runs_ + (runs_ == 1 ? 0 : sym::min((top + row) / run_rows, runs_ - 1));
    const Value own = builder.load(
        {problem_.first_scratch() + ranges, record * record_size, is_made_}, record_size);
    ends.resize(record_size);
    for (int i = 0; i < record_size; ++i) {
      const Value end = builder.lane(own, i);
      ends[i] = row == 0 ? end : builder.apply(i == 0 || i == 3 ? min : max, {ends[i], end});
    }
    ceiling = builder.apply(
        max, {ceiling, builder.load({problem_.first_scratch() + ceilings, record, is_made_})});
  }

  Expr can_skip = is_made_;
  if (terms_.gain) {
    const auto longest = [&](const HeadMatrix& rows, int side) {
      Value square = number(builder, 0, norm_pieces);
      for (std::int64_t i = 0; i < rows.group; ++i) {
        const Expr own = batch * layout_.heads + head / rows.group * rows.group + i;
        square =
            builder.apply(max, {square, builder.load({problem_.first_scratch() + norms,
                                                      (2 * own + side) * norm_pieces, is_made_},
                                                     norm_pieces)});
      }
      return builder.apply(sqrt, {builder.fold(max, square)}, /*is_approximate=*/true);
    };
    const Value reach = builder.apply(
        mul, {longest(layout_.products[0].rows, 0), longest(layout_.products[0].columns, 1)});
    const Value exponent =
        builder.apply(fma, {reach, number(builder, gain_margin * *terms_.gain), ceiling});
    can_skip = both(
        can_skip,
        holds(
            builder,
            builder.apply(bit_or, {builder.apply(less, {exponent, number(builder, least_exponent)}),
                                   builder.apply(equal, {ceiling, number(builder, -HUGE_VAL)})})));
  }

  const auto either = [&](const Expr& condition, int end, const Expr& otherwise) {
    const Value chosen = builder.apply(
        select, {builder.index(condition, boolean), ends[end], builder.index(otherwise, i32)});
    return builder.name(sym::max(builder.checked(chosen, INT32_MAX), 0), sym::non_negative);
  };
  return {{either(can_skip, 0, before.possible.begin), either(can_skip, 1, before.possible.end)},
          {either(is_made_, 2, before.certain.begin), either(is_made_, 3, before.certain.end)}};
}

}  // namespace braze::schedule::attention
