#include "schedule/warpgroup/shape.h"

#include <algorithm>

#include "schedule/matmul/kernels.h"

namespace braze::schedule {
namespace {

using enum TileShape::Work;

// In picoseconds, fitted to the times of every shape at the sizes of benchmarks/matmul_shapes.py
// and at 60 random ones, on an H100.

/// A unit's tensor cores take this for each of a tile's sums and each byte along k.
constexpr double multiply_time = 0.148;
/// A step takes no less, and this much more for each byte that it loads. A line outside the matrix
/// counts several times more.
constexpr int step_latency = 36'000;
constexpr double byte_latency = 5.6;
constexpr int outside_lines = 4;
/// For a byte that a unit loads while all the others do. One part in so many of that slows even
/// work that something else bounds.
constexpr double load_time = 9.1;
constexpr int unhidden_loads = 4;
/// For a line that comes from a convolution's window, however short.
constexpr int window_time = 2000;
/// Fewer columns take as long, since reading the rows from shared memory does.
constexpr int least_columns = 48;
/// For a kibibyte of main memory.
constexpr int memory_time = 325;
/// For a result's epilogue, and for a partial sum's way through memory, with all units at work.
constexpr int finish_time = 54;
constexpr int merge_time = 180;
constexpr int tile_time = 194'000;
constexpr int launch_time = 2'600'000;

/// For a kernel that memory bounds: its launch behind another, and each byte that it reads and
/// writes.
constexpr int streaming_launch_time = 1'500'000;
constexpr double streaming_time = 0.75;
/// For a result whose row is reduced in the epilogue.
constexpr int reducing_time = 270;

/// With f32, a step takes no less than this for each byte along k: for each warpgroup, which splits
/// its operand in registers, and for each line of the other.
constexpr double splitting_time = 1650;
constexpr double width_time = 27;
/// For an element that is split ahead.
constexpr int split_element_time = 3;

/// A part with fewer steps would be mostly the pipeline's start.
constexpr int least_steps = 3;
/// Where the tiles are more than half of the units, parts can only even out the waves.
constexpr int evened_waves = 4;

Expr time_to_stream(const Expr& elements, DType type) {
  return streaming_launch_time +
         elements / 1024 * static_cast<int>(1024 * streaming_time * size_of(type));
}

}  // namespace

int usable_units(const TileShape& shape, const device::Target& target) {
  // A cluster lies in one GPC, whose units come in pairs. Of an H100's 132, fours can use 120.
  const int units = shape.cluster > 2 ? target.compute_units * 10 / 11 : target.compute_units;
  return units / shape.cluster * shape.cluster;
}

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
  const int units = usable_units(shape, target);
  const int line = depth * static_cast<int>(size_of(contraction.a.type));
  const int area = shape.rows * shape.columns;
  const bool is_tf32 = contraction.a.type == f32;
  const int split_lines = !is_tf32 ? 0 : shape.is_transposed ? shape.rows : shape.columns;
  const int taps = contraction.boxes->taps;
  const int lines = shape.rows + taps * shape.columns + split_lines;

  const double splitting = shape.warpgroups * splitting_time + split_lines * width_time;
  const double arithmetic =
      is_tf32 ? std::max(3 * multiply_time * area, splitting)
              : taps * multiply_time * shape.rows * std::max(shape.columns, least_columns);
  const Expr fetched = lines + outside_lines * max(shape.rows - contraction.m, 0);
  const bool has_windows = !contraction.boxes->a(0, 0, 0)[0].view.windows.empty();
  const Expr multiplying =
      max(std::max(static_cast<int>(line * arithmetic), has_windows ? shape.rows * window_time : 0),
          is_tf32 ? 0 : step_latency + static_cast<int>(byte_latency * line) * fetched);
  const int loading = static_cast<int>(load_time * lines * line / units);
  const int finishing = finish_time * area;

  const Expr parts = part_count(shape, contraction, target);
  const Expr tiles = parts * tile_count(contraction, shape.rows, shape.columns);
  const Expr waves = ceil_div(tiles, units);
  const Expr steps = ceil_div(contraction.boxes->steps(0), parts);
  const Expr streamed = contraction.batch * contraction.n * (contraction.k + contraction.m) *
                        static_cast<int>(size_of(contraction.b.type));
  const Expr main_loops =
      max(steps * max(waves * multiplying, tiles * loading), streamed / 1024 * memory_time) +
      steps * tiles * (loading / unhidden_loads);

  Expr time = waves * tile_time;
  if (is_tf32) {
    const Expr& side = shape.is_transposed ? contraction.m : contraction.n;
    time = time + contraction.batch * side * contraction.k * split_element_time;
  }
  if (shape.work == ping_pong) {
    return time + max(main_loops + finishing, waves * finishing);
  }
  if (shape.work == split) {
    time = time + launch_time + tiles * (area * merge_time / units);
  }
  return time + main_loops + waves * finishing;
}

std::optional<Expr> library_time(const Contraction& contraction, const device::Target& target) {
  if (contraction.a.runs_along_k || !is_half(contraction.a.type) || target.libraries.empty()) {
    return std::nullopt;
  }
  // cuBLASLt, at the gradients of BERT's and ViT's weights, and a pass that casts each result.
  constexpr double slowdown = 1.2;
  constexpr int start_time = 10'000'000;
  constexpr int cast_time = 2;
  const auto products_in_picosecond =
      static_cast<int>(target.compute_units / (slowdown * multiply_time * size_of(f16)));
  const Expr results = contraction.batch * contraction.m * contraction.n;
  return start_time + results * cast_time + results * contraction.k / products_in_picosecond;
}

Expr time_apart(const std::vector<Formula>& consumers, DType type) {
  Expr elements = 0;
  for (const Formula& consumer : consumers) {
    Expr points = 1;
    std::ranges::for_each(consumer.axes, [&](const Axis& axis) { points = points * axis.extent; });
    elements = elements + points;
  }
  return time_to_stream(elements, type);
}

Expr time_to_join(const Anchored& group) {
  using Convolution = ConvolutionSizes<Expr>;
  const auto* window = std::get_if<Convolution>(&group.anchor);
  const auto* matmul = std::get_if<MatmulSizes<Expr>>(&group.anchor);
  return time_to_stream(
      window != nullptr
          ? window->batch * window->product(&Convolution::Axis::input) * window->channels
          : matmul->m * matmul->k,
      group.operand_type(0));
}

int time_in_epilogue(const TileShape& shape, bool reduces) {
  return (reduces ? reducing_time : finish_time) * shape.rows * shape.columns;
}

}  // namespace braze::schedule
