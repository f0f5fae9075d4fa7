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
      for_each_line(
          tile, leading.subspan(1),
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

}  // namespace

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
      line.write(list_of(tile.pieces(), [&](int piece) {
        return builder.apply(problem.window.combine, {line.at(piece), piece_of(inputs, piece)});
      }));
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

int open_tiles(const Phases& rows) {
  return static_cast<int>(ceil_div(rows.taps, rows.stride).value());
}

void slide_down(WindowTile& tile, const Expr& first) {
  KernelBuilder& builder = tile.builder();
  const WindowProblem& problem = tile.problem();
  const WindowTiling& tiling = tile.tiling();
  const Phases rows(problem.axes()[0], false);
  const Phase phase(rows, first);
  const auto taps = static_cast<int>(rows.taps.value());
  const auto stride = static_cast<int>(rows.stride);
  const int open = open_tiles(rows);

  // Each step takes in the next lines, opens one tile and finishes another.
  const Expr height = builder.name(min(*tiling.height, ceil_div(rows.axis.output - first, rows.period)));
  const auto line_of = [&](const Expr& step, int line) {
    const Expr number = step * stride + line;
    return Line{tile.plane() * rows.axis.input + phase.input(number),
                both(phase.has_input(number), less(number, (height - 1) * stride + taps))};
  };

  // The lines are loaded a step ahead, so that their latency lies behind the arithmetic.
  const auto ahead = list_of(stride, [&](int /*line*/) {
    return Registers(builder, {problem.operand_type(), tiling.lanes}, tile.pieces());
  });
  const auto fetch = [&](const Expr& step) {
    for (int line = 0; line < stride; ++line) {
      const Line place = line_of(step, line);
      ahead[line].write(list_of(tile.pieces(), [&](int piece) { return tile.load(place, piece); }));
    }
  };
  fetch(0);

  const auto weights = list_of(taps, [&](int row) {
    const Line line{tile.plane() % problem.window.sets * taps + row};
    return list_of(problem.weights ? tiling.taps : 0, [&](int tap) { return tile.weight(line, tap); });
  });
  tile.start_epilogue();

  // By their age in steps. A tile moves on as it is added to, which then costs no instruction.
  const auto totals = list_of(open, [&](int /*age*/) {
    const Registers registers(builder, {problem.type, tiling.lanes}, tiling.width);
    registers.write(tile.empty(tiling.width));
    return registers;
  });
  const auto advance = [&](std::span<const Vectors> lines) {
    for (int age = open - 1; age >= 0; --age) {
      Vectors sums = age > 0 ? totals[age - 1].read() : tile.empty(tiling.width);
      for (int line = 0; line < std::ssize(lines) && age * stride + line < taps; ++line) {
        sums = tile.combine(sums, 0, from(lines[line]), from(weights[age * stride + line]));
      }
      totals[age].write(sums);
    }
  };

  builder.loop(0, height + open - 1, 1, [&](const Expr& step) {
    std::vector<Expr> exist;
    const auto lines = list_of(stride, [&](int line) {
      const Line place = line_of(step, line);
      exist.push_back(place.exists);
      return list_of(tile.pieces(),
                     [&](int piece) { return tile.widen(place, piece, ahead[line].at(piece)); });
    });
    fetch(step + 1);

    builder.branch(any_of(exist), [&] { advance(lines); }, [&] { advance({}); });
    builder.when(sym::less_equal(open - 1, step), [&] {
      tile.finish(std::array{phase.output(step - (open - 1))}, totals.back().read());
    });
  });
}

}  // namespace braze::schedule
