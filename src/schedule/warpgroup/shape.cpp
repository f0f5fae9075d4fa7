#include "schedule/warpgroup/shape.h"

#include <algorithm>
#include <cmath>

#include "schedule/matmul/kernels.h"

namespace braze::schedule {
namespace {

using enum TileShape::Work;

// In picoseconds, fitted to the times of every shape at the sizes of benchmarks/matmul_shapes.py on
// an H100.

/// A unit's tensor cores take this for each of a tile's sums and each byte along k.
constexpr double multiply_time = 0.163;
/// A step takes no less, and this much more for each byte along k.
constexpr int step_latency = 48'000;
constexpr int line_latency = 220;
/// For a byte that a unit loads while all the others do.
constexpr double load_time = 12.1;
/// For a result's epilogue, and for a partial sum's way through memory, with all units at work.
constexpr int finish_time = 64;
constexpr int merge_time = 200;
constexpr int tile_time = 120'000;
constexpr int launch_time = 2'600'000;

/// For a kernel that memory bounds: its launch behind another, and each byte that it reads and
/// writes.
constexpr int streaming_launch_time = 1'500'000;
constexpr double streaming_time = 0.6;

/// With f32, a step takes no less than this for each byte along k: for each warpgroup, which splits
/// its operand in registers, and for each line of the other.
constexpr double splitting_time = 1650;
constexpr double width_time = 32;
/// For an element that is split ahead.
constexpr int split_element_time = 3;

/// A part with fewer steps would be mostly the pipeline's start.
constexpr int least_steps = 3;
/// Where the tiles are more than half of the units, parts can only even out the waves.
constexpr int evened_waves = 4;

}  // namespace

Expr part_count(const TileShape& shape, const Contraction& contraction,
                const device::Target& target) {
  if (shape.work != split) {
    return 1;
  }
  const int units = target.compute_units;
  const Expr tiles = tile_count(contraction, shape.rows, shape.columns);
  const Expr steps = contraction.boxes->steps(0);
  const Expr blocks = select(less_equal(2 * tiles, units), units, evened_waves * units);
  return ceil_div(steps, ceil_div(steps, max(1, min(blocks / tiles, steps / least_steps))));
}

Expr estimated_time(const TileShape& shape, const Contraction& contraction, int depth,
                    const device::Target& target) {
  const int units = target.compute_units;
  const int line = depth * static_cast<int>(size_of(contraction.a.type));
  const int area = shape.rows * shape.columns;
  const bool is_tf32 = contraction.a.type == f32;
  const int split_lines = !is_tf32 ? 0 : shape.is_transposed ? shape.rows : shape.columns;
  const auto multiplying = static_cast<int>(
      is_tf32 ? line * std::max(3 * multiply_time * area,
                                shape.warpgroups * splitting_time + split_lines * width_time)
              : std::max<double>(multiply_time * area * line, step_latency + line_latency * line));
  const int loading =
      static_cast<int>(load_time * (shape.rows + shape.columns + split_lines) * line / units);
  const int finishing = finish_time * area;

  const Expr parts = part_count(shape, contraction, target);
  const Expr tiles = parts * tile_count(contraction, shape.rows, shape.columns);
  const Expr waves = ceil_div(tiles, units);
  const Expr main_loops =
      ceil_div(contraction.boxes->steps(0), parts) * max(waves * multiplying, tiles * loading);

  Expr time = waves * tile_time;
  if (is_tf32) {
    const Expr& lines = shape.is_transposed ? contraction.m : contraction.n;
    time = time + contraction.batch * lines * contraction.k * split_element_time;
  }
  if (shape.work == ping_pong) {
    return time + max(main_loops + finishing, waves * finishing);
  }
  if (shape.work == split) {
    time = time + launch_time + tiles * (area * merge_time / units);
  }
  return time + main_loops + waves * finishing;
}

Expr time_apart(const std::vector<Formula>& consumers, DType type) {
  Expr elements = 0;
  for (const Formula& consumer : consumers) {
    Expr points = 1;
    std::ranges::for_each(consumer.axes, [&](const Axis& axis) { points = points * axis.extent; });
    elements = elements + points;
  }
  return streaming_launch_time +
         elements * static_cast<int>(std::ceil(streaming_time * size_of(type)));
}

int time_in_epilogue(const TileShape& shape) {
  return finish_time * shape.rows * shape.columns;
}

}  // namespace braze::schedule
