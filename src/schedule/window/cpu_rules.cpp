// Windows on a CPU. Vectors have masked tails, so one kernel serves all sizes.
#include <algorithm>
#include <bit>

#include "base/dtype.h"
#include "base/format.h"
#include "schedule/cpu/kernels.h"
#include "schedule/formula/indexing.h"
#include "schedule/window/rules.h"
#include "schedule/window/sweeps.h"

namespace braze::schedule {
namespace {

/// Multiply-adds that take a few microseconds, which is what it costs to wake a thread and wait.
constexpr int grain = 1 << 18;
/// With this many blocks a thread, one that starts late delays little.
constexpr int blocks_per_thread = 4;

/// In a turn of a loop over taps: whole vectors, if those run along them.
constexpr int taps_in_turn = 16;

/// A vector that runs along space has half a dozen shuffles and loads, and these are enough to hide
/// the latency of its sums.
constexpr int widest_in_space = 4;

/// Vectors along space slide down, where each shuffle then serves all the rows of taps. Beyond 9 by
/// 9, that takes long to compile.
constexpr int most_sliding_taps = 81;
/// Registers hold the open tiles of so many vectors.
constexpr int widest_sliding = 2;
/// Strips of so many rows share few lines, and are enough for all threads where planes are few.
constexpr int strip_rows = 64;

loops::Kernel cpu_window(const WindowProblem& problem, const WindowTiling& tiling,
                         const device::Target& target) {
  const int column_lanes = problem.has_lanes_in_space() ? tiling.lanes : 1;
  const Phases columns = problem.columns(tiling.lanes);
  const Expr across = max(columns.runs(tiling.width * column_lanes), 1);
  std::vector<Expr> extents = {problem.window.shape.batch};
  Expr work = result_count(problem.window) * columns.taps;
  for (const WindowSizes::Axis& axis : std::span(problem.axes()).first(problem.axes().size() - 1)) {
    extents.push_back(tiling.height ? Phases(axis, false).runs(*tiling.height) : axis.output);
    work = work * Phases(axis, problem.window.shape.transposed).taps;
  }
  const Expr tiles = product(extents) * across;

  loops::Kernel kernel = problem.kernel;
  kernel.condition = tiling.condition;
  kernel.blocks = min(min(tiles, work / grain + 1),
                      target.compute_units == 1 ? 1 : blocks_per_thread * target.compute_units);
  KernelBuilder builder(std::move(kernel));

  // Channels are innermost, so that x and the results pass in the order of memory.
  const auto [first, last] = cpu::share_of(builder, tiles);
  builder.loop(first / across, ceil_div(last, across), 1, [&](const Expr& line) {
    const std::vector<Expr> place = unflatten(line, extents);
    const Expr begin = across == 1 ? 0 : max(first - line * across, 0);
    const Expr end = across == 1 ? 1 : min(last - line * across, across);
    builder.loop(begin, end, 1, [&](const Expr& run) {
      builder.loop(0, problem.channels(), tiling.lanes / column_lanes, [&](const Expr& channel) {
        WindowTile tile(builder, problem, tiling, target, place[0], channel,
                        columns.start_of(run, tiling.width * column_lanes));
        sweep(tile, std::span(place).subspan(1));
      });
    });
  });
  return std::move(builder).finish();
}

WindowTiling in_vectors(const WindowProblem& problem, const device::Target& target) {
  const bool in_space = problem.has_lanes_in_space();
  const Expr& extent = in_space ? problem.axes().back().output : problem.channels();
  const int widest = target.vector_bytes / static_cast<int>(size_of(problem.type));
  const auto lanes = static_cast<int>(
      std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(extent.bounds().upper, 1, widest)));

  const Phases columns = problem.columns(lanes);
  const std::int64_t taps = columns.taps.constant().value_or(most_taps + 1);
  const int in_turn = std::max(taps_in_turn, in_space ? lanes : 1);

  // Beside its totals, a tile has as many weights or pieces in registers, and a few more vectors.
  const int registers = target.vector_bytes == 64 || target.triple.starts_with("aarch64") ? 32 : 16;
  const std::int64_t room = (registers / 2 - 2) / (problem.weights ? 1 : columns.stride);
  const auto width =
      static_cast<int>(std::clamp<std::int64_t>(room, 1, in_space ? widest_in_space : room + 1));
  return {lanes, even_width(ceil_div(columns.length(), in_space ? lanes : 1), width),
          taps > 0 && taps <= most_taps ? static_cast<int>(taps) : in_turn};
}

}  // namespace

std::vector<Variant> cpu_window_variants(const SharedWindow& dense, const Expr& is_dense,
                                         const SharedWindow& strided,
                                         const device::Target& target) {
  std::vector<Variant> variants;
  const auto add = [&](const std::string& name, const SharedWindow& problem, WindowTiling tiling,
                       const Expr& condition) {
    if (condition == 0 || (!variants.empty() && variants.back().condition == 1)) {
      return;
    }
    tiling.condition = condition;
    variants.push_back({braze::format("{} {}x{}", name, tiling.width, tiling.lanes), condition,
                        [=] { return Kernels{{cpu_window(*problem, tiling, target)}}; }});
  };

  const WindowTiling wide = in_vectors(*dense, target);
  const Expr has_vectors =
      both(is_dense, dense->lanes(wide.lanes, false).best_case(dense->epilogue));
  const bool slides = dense->has_lanes_in_space() && dense->can_slide(most_sliding_taps) &&
                      dense->axes()[0].stride == 1;
  const auto add_dense = [&](int width, const Expr& suits) {
    WindowTiling tiling = wide;
    tiling.width = width;
    tiling.height = slides ? std::optional(strip_rows) : std::nullopt;
    add(slides ? "sliding windows" : "windows", dense, tiling, both(has_vectors, suits));
  };
  const int width = slides ? std::min(wide.width, widest_sliding) : wide.width;
  for (int narrow = 1; dense->has_lanes_in_space() && narrow < width; narrow *= 2) {
    add_dense(narrow, less_equal(dense->axes().back().output, narrow * wide.lanes));
  }
  add_dense(width, 1);
  add("any windows", strided, in_vectors(*strided, target), 1);
  return variants;
}

}  // namespace braze::schedule
