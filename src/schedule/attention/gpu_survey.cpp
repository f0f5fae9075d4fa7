#include "schedule/attention/gpu_survey.h"

#include <algorithm>
#include <cmath>

#include "schedule/lower/passes.h"

namespace braze::schedule::attention {
namespace {

using enum ScalarOp;

/// For each compute unit. With fewer scores, testing each one's masks costs less than a launch.
constexpr int least_scores = 1 << 16;
/// With no more, there is one tile of columns, which is hardly ever open.
constexpr int few_columns = 64;

/// A block takes a run of rows, each by a few threads, which judge a vector of columns at a time.
constexpr int run_rows = 32;
constexpr int row_threads = 8;
constexpr int block_threads = run_rows * row_threads;
constexpr int lanes = 8;

/// A record is the possible range and the certain one. Its *ceiling* is the highest level among the
/// columns that it leaves out.
constexpr int record_size = 4;
/// Up to so many blocks measure a matrix of keys. Fewer fill in the others' results.
constexpr int most_pieces = 16;
/// A block has the loads of so many keys in flight.
constexpr int piece_keys = 256;

/// For the rounding of a product, and of the lengths that bound it.
constexpr double gain_margin = 1.01;

/// The measures are the square of the longest key that may be left out, for each piece of each
/// matrix, and then the highest bias of each head.
enum Scratch : std::uint8_t { ranges, ceilings, measures };

/// Of the thread's share of the row that starts there, or 0 if that is not wanted.
Value sum_of_squares(KernelBuilder& builder, const Problem& problem, const HeadMatrix& matrix,
                     const Expr& start, int threads, const Expr& is_wanted) {
  const int vector = problem.vector_lanes();
  Value all = number(builder, 0);
  for (int first = 0; first < matrix.size; first += threads * vector) {
    const Expr element = first + loops::thread_index() % threads * vector;
    const Expr exists = both(is_wanted, sym::less(element, matrix.size));
    const Value part =
        builder.cast(builder.load({matrix.tensor, start + element, exists}, vector), f32);
    all = builder.apply(add, {all, builder.fold(add, builder.apply(mul, {part, part}))});
  }
  return all;
}

}  // namespace

Survey::Survey(const Problem& problem, const Tiling& tiling)
    : problem_(problem),
      tiling_(tiling),
      is_made_(both(sym::less(few_columns, layout_.columns),
                    sym::less_equal(ceil_div(Expr(least_scores) * problem.target.compute_units,
                                             sym::max(layout_.columns, 1)),
                                    layout_.batch * layout_.heads * layout_.rows))) {
  batch_ = varies(attention_batch()) || !problem.scores.lengths.empty() ? layout_.batch : 1;
  heads_ = varies(attention_head()) ? layout_.heads : 1;
  runs_ = varies(row_index()) ? ceil_div(layout_.rows, run_rows) : 1;
  records_ = batch_ * heads_ * runs_;
  key_matrices_ = terms_.gain ? layout_.batch * (layout_.heads / keys_.group) : 0;
  biases_ = terms_.bias ? layout_.batch * layout_.heads : 0;
  pieces_ = sym::min(sym::max(layout_.columns / piece_keys, 1), most_pieces);
}

bool Survey::varies(const Expr& index) const {
  const Formula& formula = problem_.scores.table.formula;
  return varies_with(formula, terms_.level, index) || varies_with(formula, terms_.is_open, index);
}

std::vector<Kernels::Scratch> Survey::scratch() const {
  return {{i32, records_ * record_size},
          {f32, records_},
          {f32, sym::max(key_matrices_ * most_pieces + biases_, 1)}};
}

loops::Kernel Survey::kernel() const {
  loops::Kernel kernel = problem_.kernel("attention_survey", {i32, f32, f32});
  kernel.blocks = is_made_ * (records_ + biases_ + key_matrices_ * pieces_);
  kernel.threads = block_threads;
  kernel.condition = tiling_.condition;
  kernel.index_type = tiling_.index_type;

  Scope scope(problem_.scores.table, std::move(kernel));
  const Expr block = loops::block_index();
  const Expr first_keys = records_ + biases_;
  scope.builder.when(sym::less(block, records_), [&] { survey_rows(scope, block); });
  if (terms_.bias) {
    scope.builder.when(both(sym::less_equal(records_, block), sym::less(block, first_keys)),
                       [&] { measure_bias(scope, block - records_); });
  }
  if (terms_.gain) {
    scope.builder.when(sym::less_equal(first_keys, block),
                       [&] { measure_keys(scope, block - first_keys); });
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
  const ColumnRange possible =
      runs_ == 1 ? ColumnRange{0, layout_.columns} : scores.possible(row, row);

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

// Each thread of a team has its own elements of every key. The sum of their highest squares bounds
// a key's, and closely, since models have their large elements in the same places of all keys.
void Survey::measure_keys(Scope& scope, const Expr& block) const {
  KernelBuilder& builder = scope.builder;
  const Expr matrix = builder.name(block / pieces_, sym::non_negative);
  const Expr piece = builder.name(block % pieces_, sym::non_negative);
  const Expr batch = matrix / (layout_.heads / keys_.group);
  const Expr head = matrix % (layout_.heads / keys_.group) * keys_.group;
  const BatchScores scores(scope, problem_, batch);
  const auto is_faint_at = [&](const Expr& row, const Expr& column) {
    Site own = scores.row(head, row);
    const Value level = level_at(scope, own, {column, 1, {column_index()}});
    return builder.apply(bit_and, {builder.apply(less_equal, {level, number(builder, faint_score)}),
                                   builder.apply(less, {number(builder, -HUGE_VAL), level})});
  };

  // Masks that differ from row to row are worth reading the keys for if they leave out a third of
  // them, going by two scores. Otherwise the keys are taken for infinite, and none is left out.
  Accumulator highest(builder, Reducer::max, f32, 1);
  highest.add({number(builder, 0)});
  const bool rows_differ = varies(row_index()) || varies(attention_head());
  Expr count = layout_.columns;
  if (rows_differ) {
    const Value is_late_faint = is_faint_at(0, 2 * layout_.columns / 3);
    const Value is_worth_it =
        builder.apply(bit_or, {is_late_faint, is_faint_at(layout_.rows - 1, layout_.columns / 3)});
    highest.add_if(builder.apply(bit_not, {is_worth_it}), {number(builder, HUGE_VAL)});
    count = count * holds(builder, is_worth_it);
  }

  const Team team{row_threads};
  const bool takes_all = rows_differ || terms_.ceiling != -HUGE_VAL;
  builder.loop(piece * piece_keys, count, pieces_ * piece_keys, [&](const Expr& first) {
    std::vector<Expr> columns;
    std::vector<Expr> are_wanted;
    for (int i = 0; i < piece_keys; i += block_threads / team.size) {
      columns.push_back(builder.name(sym::min(first + i + team.number(), layout_.columns - 1)));
      are_wanted.push_back(takes_all ? 1 : holds(builder, is_faint_at(0, columns.back())));
    }
    for (std::size_t i = 0; i < columns.size(); ++i) {
      highest.add({sum_of_squares(builder, problem_, keys_, keys_.offset(batch, head, columns[i]),
                                  team.size, are_wanted[i])});
    }
  });

  std::vector<Partial> all = {highest.partial()};
  Team{block_threads / team.size, team.size}.merge(builder, problem_.target, all, true);
  all[0].reducer = Reducer::sum;
  team.merge(builder, problem_.target, all, true);

  const Expr slot = piece + loops::thread_index() * pieces_;
  builder.store({problem_.first_scratch() + measures, matrix * most_pieces + slot,
                 sym::less(slot, most_pieces)},
                all[0].state[0]);
}

// The last row of a wider matrix would meet every diagonal.
void Survey::measure_bias(Scope& scope, const Expr& matrix) const {
  KernelBuilder& builder = scope.builder;
  const BatchScores scores(scope, problem_, matrix / layout_.heads);
  Accumulator highest(builder, Reducer::max, f32, 1);
  highest.add({number(builder, 0)});
  const bool has_diagonals = varies_with(problem_.scores.table.formula, *terms_.bias, row_index());
  builder.loop(loops::thread_index(), layout_.columns + (has_diagonals ? layout_.rows - 1 : 0),
               block_threads, [&](const Expr& column) {
                 Site last = scores.row(matrix % layout_.heads, layout_.rows - 1);
                 highest.add({Site(last, {column, 1, {column_index()}})[*terms_.bias]});
               });

  std::vector<Partial> all = {highest.partial()};
  Team{block_threads}.merge(builder, problem_.target, all, false);
  builder.store({problem_.first_scratch() + measures, key_matrices_ * most_pieces + matrix,
                 sym::equal(loops::thread_index(), 0)},
                all[0].state[0]);
}

std::vector<Expr> Survey::records_of(const Rows& rows) const {
  const Expr matrix = (batch_ == 1 ? 0 : rows.batch) * heads_ + (heads_ == 1 ? 0 : rows.head);
  if (runs_ == 1) {
    return {matrix};
  }
  std::vector<Expr> records;
  for (int row = 0; row < tiling_.rows(); row += run_rows) {
    records.push_back(matrix * runs_ + sym::min((rows.first + row) / run_rows, runs_ - 1));
  }
  return records;
}

Visibility Survey::recorded(KernelBuilder& builder, const Rows& rows) const {
  std::vector<Value> ends;
  for (const Expr& record : records_of(rows)) {
    const Value own = builder.load(
        {problem_.first_scratch() + ranges, record * record_size, is_made_}, record_size);
    for (int i = 0; i < record_size; ++i) {
      const Value end = builder.lane(own, i);
      if (std::ssize(ends) == i) {
        ends.push_back(end);
      } else {
        ends[i] = builder.apply(i == 0 || i == 3 ? min : max, {ends[i], end});
      }
    }
  }
  const auto index = [&](int end) {
    return builder.name(sym::max(builder.checked(ends[end], INT32_MAX), 0), sym::non_negative);
  };
  return {{index(0), index(1)}, {index(2), index(3)}};
}

// The kernel has judged that, but for the range. A row that sees none, as those of the padding on
// the left of a prompt do, attends to the faint ones.
Expr Survey::sees_open_columns(const Rows& rows, const Visibility& found) const {
  if (terms_.range == ColumnRange{0, layout_.columns}) {
    return 1;
  }
  Expr sees = 1;
  for (const Expr& row : {rows.first, rows.last}) {
    const ColumnRange own = rows.scores.surveyed_range(row, row).certain;
    const auto [begin, end] = intersection(own, {found.certain.begin, found.possible.end - lanes});
    sees = both(sees, sym::less(begin, end));
  }
  return sees;
}

Survey::LeftOut Survey::left_out(KernelBuilder& builder, const Rows& rows,
                                 const Visibility& found) const {
  const auto load = [&](Scratch buffer, const Expr& index, int count) {
    return builder.load({problem_.first_scratch() + buffer, index, is_made_}, count);
  };
  Value ceiling = number(builder, terms_.ceiling);
  for (const Expr& record : records_of(rows)) {
    ceiling = builder.apply(max, {ceiling, load(ceilings, record, 1)});
  }
  if (terms_.bias) {
    const Value bias =
        load(measures, key_matrices_ * most_pieces + rows.batch * layout_.heads + rows.head, 1);
    const Value is_hidden = builder.apply(equal, {ceiling, number(builder, -HUGE_VAL)});
    ceiling = builder.apply(select, {is_hidden, ceiling, builder.apply(add, {ceiling, bias})});
  }

  const Expr matrix = rows.batch * (layout_.heads / keys_.group) + rows.head / keys_.group;
  const Value squares = builder.fold(max, load(measures, matrix * most_pieces, most_pieces));
  const Value key = builder.apply(sqrt, {squares}, /*is_approximate=*/true);
  const Value slope = builder.apply(mul, {key, number(builder, gain_margin * *terms_.gain)});
  const Value magnitude = builder.apply(abs, {builder.apply(add, {ceiling, slope})});
  const Expr is_finite =
      holds(builder, builder.apply(less, {magnitude, number(builder, HUGE_VAL)}));
  // A high bias would leave the rows little chance to prove anything.
  const Expr is_low =
      holds(builder, builder.apply(less, {ceiling, number(builder, faint_score / 2)}));
  return {sym::all_of({is_made_, is_finite, is_low, sees_open_columns(rows, found)}), ceiling,
          slope};
}

Survey::Findings Survey::read(KernelBuilder& builder, const Rows& rows,
                              const Visibility& before) const {
  const Visibility found = recorded(builder, rows);
  const Visibility range = rows.scores.surveyed_range(rows.first, rows.last);
  ColumnRange possible = intersection(found.possible, before.possible);
  Expr can_skip = is_made_;
  std::optional<LeftOut> faint;
  if (terms_.gain) {
    faint = left_out(builder, rows, found);
    const Value has_none = builder.apply(equal, {faint->ceiling, number(builder, -HUGE_VAL)});
    can_skip = both(can_skip, sym::any_of({faint->exists, holds(builder, has_none)}));
    possible = intersection(possible, range.possible);
  }

  const auto either = [&](const Expr& condition, const ColumnRange& a, const ColumnRange& b) {
    const auto name = [&](const Expr& x) { return builder.name(x, sym::non_negative); };
    const Expr named = builder.name(condition);
    return ColumnRange{name(sym::select(named, a.begin, b.begin)),
                       name(sym::select(named, a.end, b.end))};
  };
  return {{either(can_skip, possible, before.possible),
           either(is_made_, intersection(found.certain, range.certain), before.certain)},
          faint};
}

}  // namespace braze::schedule::attention
