#include "schedule/cpu/row_sweeper.h"

#include <algorithm>

#include "schedule/lower/breaks.h"

namespace braze::schedule::cpu {
namespace {

/// An addition takes three or four cycles, and one can start in each. A costly operation is a long
/// chain: on Zen 4, GELU is a third faster with four independent chains than with two, which is all
/// that the registers of narrower instruction sets hold.
constexpr int wide_vectors = 4;
constexpr int roomy_lanes = 16;

/// With wide sums, this many steps are added in f32 before their total joins the others.
constexpr int narrow_steps = 64;

/// Whether the pass only moves a few parts, as a padding does. Finding a stretch would then take as
/// long as its work.
bool moves_few_parts(const Nest& nest, const Pass& pass) {
  const auto computes = [&](TermId id) {
    const auto* apply = nest.table.formula[id].as<Apply>();
    return apply != nullptr && apply->op != ScalarOp::select;
  };
  return nest.has_ordered_breaks && nest.breaks.size() <= 2 && pass.reductions.empty() &&
         std::ranges::none_of(pass.terms, computes);
}

}  // namespace

struct RowSweeper::Sweep {
  Site& row;
  const Pass& pass;
  const Hook& hook;
  std::vector<Accumulator> totals;
};

RowSweeper::RowSweeper(Scope& scope, const Nest& nest, const Style& style)
    : scope_(scope),
      builder_(scope.builder),
      nest_(nest),
      style_(style),
      is_regular_(is_regular(nest.table, column_index())) {}

int RowSweeper::step_of(const Pass& pass) const {
  const Table& table = nest_.table;
  const auto is_spaced = [](const Write& write) {
    return mentions(write.offset - column_index(), column_index());
  };
  if (style_.lanes == 1 || !is_regular_ || std::ranges::any_of(pass.writes, is_spaced) ||
      std::ranges::any_of(pass.terms, [&](TermId id) { return is_gathered(table, id); })) {
    return style_.lanes;
  }

  // Bytes fill only a quarter of a register.
  const auto is_byte = [&](TermId id) { return size_of(table.formula[id].type) == 1; };
  const bool has_only_bytes = std::ranges::all_of(pass.terms, is_byte);
  int vectors = pass.reductions.empty() && !has_only_bytes ? 1 : wide_vectors;
  if (is_costly(table, pass)) {
    vectors = style_.lanes >= roomy_lanes ? wide_vectors : wide_vectors / 2;
  }
  while (vectors > 1 && style_.lanes * vectors > table.columns.bounds().upper) {
    vectors /= 2;
  }
  return style_.lanes * vectors;
}

std::vector<Partial> RowSweeper::sweep(Site& row, const Pass& pass, const Range& columns,
                                       const Hook& hook) {
  for (const TermId id : pass.row_terms) {
    row[id];
  }
  Sweep sweep{row, pass, hook};
  for (const Reduction& reduction : pass.reductions) {
    sweep.totals.emplace_back(builder_, reduction.reducer,
                              partial_type(nest_.table, reduction, style_.wide_sums), style_.lanes);
  }

  builder_.loop(0, nest_.segments, 1, [&](const Expr& segment) {
    row.bind(segment_index(), segment);
    if (nest_.has_many_breaks()) {
      sweep_parts(sweep, columns);
    } else {
      sweep_stretches(sweep, columns);
    }
  });

  std::vector<Partial> partials = partials_of(sweep.totals);
  for (auto& [reducer, state] : partials) {
    state[0] = builder_.fold(operation_of(reducer), state[0]);
  }
  return partials;
}

void RowSweeper::sweep_stretches(Sweep& sweep, const Range& columns) {
  if (nest_.breaks.empty()) {
    sweep_stretch(sweep, columns);
    return;
  }

  Site& row = sweep.row;
  std::vector<Expr> breaks;
  for (const Expr& column : nest_.breaks) {
    breaks.push_back(builder_.name(min(max(row.at(column, 0), columns.begin), columns.end)));
  }
  if (moves_few_parts(nest_, sweep.pass)) {
    for (std::size_t i = 0; i <= breaks.size(); ++i) {
      row.bind(stretch_start(), i == 0 ? 0 : row.at(nest_.breaks[i - 1], 0));
      sweep_stretch(sweep, {i == 0 ? columns.begin : breaks[i - 1],
                            i < breaks.size() ? breaks[i] : columns.end});
    }
    return;
  }

  // The breaks may be in any order. Each starts a stretch that ends at the nearest one beyond it,
  // and of equal breaks only the last has a stretch that is not empty.
  builder_.loop(0, std::ssize(breaks) + 1, 1, [&](const Expr& number) {
    Expr begin = columns.begin;
    for (int i = 0; i < std::ssize(breaks); ++i) {
      begin = select(equal(number, i + 1), breaks[i], begin);
    }
    begin = builder_.name(begin);

    Expr end = columns.end;
    for (int i = 0; i < std::ssize(breaks); ++i) {
      end =
          min(end, select(less(begin, breaks[i] + less_equal(number, i)), breaks[i], columns.end));
    }
    row.bind(stretch_start(), begin);
    sweep_stretch(sweep, {begin, builder_.name(end)});
  });
}

/// Each stretch between ordered breaks has a loop that computes only its own part.
void RowSweeper::sweep_parts(Sweep& sweep, const Range& columns) {
  const Lanes lanes = lanes_along(column_index(), style_.lanes);
  const auto count = std::ssize(nest_.breaks);
  Expr end = columns.begin;
  for (int number = 0; number <= count; ++number) {
    const Expr begin = end;
    const Expr limit = number < count ? sweep.row.at(nest_.breaks[number], 0) : columns.end;
    end = builder_.name(min(max(limit, columns.begin), columns.end), sym::non_negative);
    sweep.row.bind(stretch_number(), number);
    builder_.loop(begin, end, style_.lanes, [&](const Expr& column) {
      visit(sweep, {column, 1, lanes, end - column}, sweep.totals);
    });
  }
}

void RowSweeper::sweep_stretch(Sweep& sweep, const Range& stretch) {
  const int lanes = style_.lanes;
  const int step = step_of(sweep.pass);
  const Expr length = max(stretch.end - stretch.begin, 0);
  const Lanes vector = lanes_along(column_index(), lanes);

  // A streaming store must be aligned, so the wide steps start at the first aligned column. The
  // head comes first: after them, its masked store would stall on a line that they have written.
  Expr head = 0;
  if (style_.streams && is_regular_ && !sweep.pass.writes.empty()) {
    const Site first(sweep.row, {stretch.begin});
    head = min((lanes - first.at(sweep.pass.writes[0].offset, 0) % lanes) % lanes, length);
    head = builder_.name(head);
    builder_.when(less(0, head),
                  [&] { visit(sweep, {stretch.begin, 1, vector, head}, sweep.totals); });
  }
  const Expr start = stretch.begin + head;
  const Expr stop = start + max(length - head, 0) / step * step;
  sweep_steps(sweep, {start, stop}, step);

  const Expr rest = max(length - head, 0) % step;
  if (scope_.facts.proves(equal(rest, 0))) {
    return;
  }
  builder_.loop(0, ceil_div(rest, lanes), 1, [&](const Expr& number) {
    visit(sweep, {stop + number * lanes, 1, vector, rest - number * lanes}, sweep.totals);
  });
}

void RowSweeper::sweep_steps(Sweep& sweep, const Range& steps, int step) {
  const auto sweep_run = [&](const Expr& begin, const Expr& end) {
    std::vector<Accumulator> totals;
    for (const Reduction& reduction : sweep.pass.reductions) {
      totals.emplace_back(builder_, reduction.reducer, partial_type(nest_.table, reduction, false),
                          step);
    }
    builder_.loop(begin, end, step, [&](const Expr& column) {
      visit(sweep, {column, 1, lanes_along(column_index(), step)}, totals);
    });

    for (std::size_t i = 0; i < totals.size(); ++i) {
      const auto [reducer, state] = totals[i].partial();
      std::vector<Elements> vectors;
      for (int first = 0; first < step; first += style_.lanes) {
        vectors.push_back({builder_.slice(state[0], first, style_.lanes)});
      }
      sweep.totals[i].add(reduce_elements(builder_, reducer, vectors, false));
    }
  };

  if (!style_.wide_sums || sweep.pass.reductions.empty()) {
    sweep_run(steps.begin, steps.end);
    return;
  }
  const int run = narrow_steps * step;
  builder_.loop(steps.begin, steps.end, run,
                [&](const Expr& begin) { sweep_run(begin, min(begin + run, steps.end)); });
}

void RowSweeper::visit(Sweep& sweep, const Position& place, std::vector<Accumulator>& totals) {
  Site site(sweep.row, place);
  if (sweep.hook) {
    sweep.hook(site);
  }
  if (!is_regular_ && !sweep.hook && site.lanes() > 1) {
    read_around_breaks(scope_, sweep.row, sweep.pass, {&site, 1});
  }

  for (std::size_t i = 0; i < totals.size(); ++i) {
    const Reduction& reduction = sweep.pass.reductions[i];
    const Elements elements = elements_at(builder_, site, reduction, site.mask());
    totals[i].add(reduce_elements(builder_, reduction.reducer, {&elements, 1}, false));
  }
  site.write(sweep.pass.writes);
}

}  // namespace braze::schedule::cpu
