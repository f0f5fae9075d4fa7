#include "schedule/window/sweeps.h"

#include <array>

namespace braze::schedule {
namespace {

using Line = WindowTile::Line;

/// A GPU's thread has the loads of up to so many lines in flight together.
constexpr int most_unrolled_lines = 8;

using VisitLine = std::function<void(const Line& inputs, const Line& weights)>;

/// `inputs` and `weights` say where the lines lie along the axes that `leading` no longer has.
void for_each_line(const WindowTile& tile, std::span<const Expr> leading, const Line& inputs,
                   const Line& weights, const VisitLine& visit) {
  if (leading.empty()) {
    visit(inputs, weights);
    return;
  }

  const WindowProblem& problem = tile.problem();
  const WindowSizes::Axis& axis = problem.axes()[problem.axes().size() - 1 - leading.size()];
  const Phases phases(axis, problem.window.shape.transposed);
  const Phase phase(phases, leading[0]);
  const auto visit_tap = [&](const Expr& tap) {
    tile.guard(both(phase.has_tap(tap), phase.has_input(tap)), [&](const Expr& exists) {
      for_each_line(tile, leading.subspan(1),
                    {inputs.number * axis.input + phase.input(tap), both(inputs.exists, exists),
                     inputs.skipped},
                    {weights.number * axis.kernel + phase.tap(tap),
                     both(weights.exists, phase.has_tap(tap)), weights.skipped},
                    visit);
    });
  };
  const bool unrolls = !tile.is_on_cpu() && tile.tiling().taps > 1 && leading.size() == 1 &&
                       phases.taps.constant() && phases.taps.value() <= most_unrolled_lines;
  tile.builder().loop(0, phases.taps, 1, visit_tap,
                      unrolls ? static_cast<int>(phases.taps.value()) : 1);
}

WindowTile::Source from(const Vectors& vectors) {
  return [&vectors](int number) { return vectors[number]; };
}

template <typename Make>
auto list_of(int count, const Make& make) {
  std::vector<decltype(make(0))> all;
  all.reserve(count);
  for (int number = 0; number < count; ++number) {
    all.push_back(make(number));
  }
  return all;
}

Vectors merged(const WindowTile& tile, const Vectors& a, const Vectors& b) {
  return list_of(static_cast<int>(a.size()), [&](int i) {
    return tile.builder().apply(tile.problem().window.combine, {a[i], b[i]});
  });
}

/// Takes in the lines under one tile, and finishes it. It serves every window.
void gather_lines(WindowTile& tile, std::span<const Expr> leading) {
  KernelBuilder& builder = tile.builder();
  const WindowProblem& problem = tile.problem();
  const WindowTiling& tiling = tile.tiling();
  const loops::Type type{problem.type, tiling.lanes};
  const Registers totals(builder, type, tiling.width);
  totals.write(tile.empty(tiling.width));

  const auto take_taps = [&](const Expr& skipped) {
    const auto for_each = [&](const VisitLine& visit) {
      for_each_line(tile, leading, {tile.plane(), 1, skipped},
                    {tile.plane() % problem.window.sets, 1, skipped}, visit);
    };
    const auto piece_of = [&](const Line& line, int piece) {
      return tile.widen(line, piece, tile.load(line, piece));
    };

    if (problem.weights || leading.empty()) {
      for_each([&](const Line& inputs, const Line& weights) {
        totals.write(tile.combine(
            totals.read(), skipped, [&](int piece) { return piece_of(inputs, piece); },
            [&](int tap) { return tile.weight(weights, tap); }));
      });
      return;
    }

    // A pool is separable: it combines its lines first, and then goes along that one line.
    const Registers line(builder, type, tile.pieces());
    line.write(tile.empty(tile.pieces()));
    for_each([&](const Line& inputs, const Line& /*weights*/) {
      line.write(merged(tile, line.read(), list_of(tile.pieces(), [&](int piece) {
                          return piece_of(inputs, piece);
                        })));
    });
    totals.write(tile.combine(totals.read(), skipped, from(line.read()), {}));
  };

  if (tile.columns().taps == tiling.taps) {
    take_taps(0);
  } else {
    builder.loop(0, tile.columns().taps, tiling.taps, take_taps);
  }
  tile.start_epilogue();
  tile.finish(leading, totals.read());
}

/// Goes down the lines under the tiling's height of results, from this one on. Each line is loaded
/// once, and added to all the tiles that it is under. The weights stay in registers.
void slide_down(WindowTile& tile, const Expr& first) {
  KernelBuilder& builder = tile.builder();
  const WindowProblem& problem = tile.problem();
  const WindowTiling& tiling = tile.tiling();
  const Phases rows(problem.axes()[0], false);
  const Phase phase(rows, first);
  const auto taps = static_cast<int>(rows.taps.value());
  const auto stride = static_cast<int>(rows.stride);
  const int open = open_tiles(rows);
  const auto registers = [&](int count) {
    return Registers(builder, {problem.type, tiling.lanes}, count);
  };

  // Each step takes in the next lines, opens one tile and finishes another. Those before `begin`
  // and from `end` on would take in only padding.
  const auto lines_before = [&](const Expr& input) {
    return ceil_div(input - phase.input(0), rows.pitch);
  };
  const Expr height = min(*tiling.height, ceil_div(rows.axis.output - first, rows.period));
  const Expr steps = builder.name(height + open - 1);
  const Expr begin = builder.name(min(max(lines_before(0) / stride, 0), open - 1));
  const Expr end =
      builder.name(max(min(ceil_div(lines_before(rows.axis.input), stride), steps), begin));

  const auto line_of = [&](const Expr& step, int line) {
    const Expr number = step * stride + line;
    return Line{tile.plane() * rows.axis.input + phase.input(number), phase.has_input(number)};
  };
  const auto fetched = list_of(stride, [&](int /*line*/) {
    return Registers(builder, {problem.operand_type(), tiling.lanes}, tile.pieces());
  });
  const auto fetch = [&](const Expr& step) {
    for (int line = 0; line < stride; ++line) {
      const Line place = line_of(step, line);
      fetched[line].write(
          list_of(tile.pieces(), [&](int piece) { return tile.load(place, piece); }));
    }
  };
  const auto lines = list_of(stride, [&](int /*line*/) { return registers(tile.pieces()); });
  const auto widen = [&](const Expr& step) {
    for (int line = 0; line < stride; ++line) {
      const Line place = line_of(step, line);
      lines[line].write(list_of(tile.pieces(), [&](int piece) {
        return tile.widen(place, piece, fetched[line].at(piece));
      }));
    }
  };

  fetch(begin);
  const bool is_pool = !problem.weights;
  const auto weights = list_of(is_pool ? 0 : taps, [&](int row) {
    const Line line{tile.plane() % problem.window.sets * taps + row};
    return list_of(tiling.taps, [&](int tap) { return tile.weight(line, tap); });
  });
  tile.start_epilogue();
  widen(begin);

  // By their age in steps. A tile moves on as it is added to, which costs no instruction as long as
  // no branch goes around that.
  const auto totals = list_of(open, [&](int /*age*/) { return registers(tiling.width); });
  for (const Registers& each : totals) {
    each.write(tile.empty(tiling.width));
  }
  const auto advance = [&](const Expr& step, int count) {
    // A pool goes along each line once, for all the tiles over it.
    const auto pooled = list_of(is_pool ? count : 0, [&](int line) {
      return tile.combine(tile.empty(tiling.width), 0, from(lines[line].read()), {});
    });
    for (int age = open - 1; age >= 0; --age) {
      Vectors sums = age > 0 ? totals[age - 1].read() : tile.empty(tiling.width);
      for (int line = 0; line < count && age * stride + line < taps; ++line) {
        sums = is_pool ? merged(tile, sums, pooled[line])
                       : tile.combine(sums, 0, from(lines[line].read()),
                                      from(weights[age * stride + line]));
      }
      totals[age].write(sums);
    }
    builder.when(sym::less_equal(open - 1, step), [&] {
      tile.finish(std::array{phase.output(step - (open - 1))}, totals.back().read());
    });
  };

  // The lines are loaded a step ahead, so that their latency lies behind the arithmetic. The branch
  // keeps compilers from moving the loads down.
  builder.loop(begin, end, 1, [&](const Expr& step) {
    builder.when(less(step + 1, end), [&] { fetch(step + 1); });
    advance(step, stride);
    widen(step + 1);
  });
  builder.loop(end, steps, 1, [&](const Expr& step) { advance(step, 0); });
}

}  // namespace

void sweep(WindowTile& tile, std::span<const Expr> leading) {
  if (const std::optional<Expr>& height = tile.tiling().height) {
    slide_down(tile, Phases(tile.problem().axes()[0], false).start_of(leading[0], *height));
  } else {
    gather_lines(tile, leading);
  }
}

int open_tiles(const Phases& rows) {
  return static_cast<int>(ceil_div(rows.taps, rows.stride).value());
}

}  // namespace braze::schedule
