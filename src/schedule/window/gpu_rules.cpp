// Windows on a GPU. Each thread has a tile of its own, and neighbouring threads have neighbouring
// vectors of channels, so nothing is shared but through the cache.
#include <algorithm>

#include "base/dtype.h"
#include "base/format.h"
#include "schedule/formula/indexing.h"
#include "schedule/gpu/offers.h"
#include "schedule/window/rules.h"
#include "schedule/window/sweeps.h"

namespace braze::schedule {
namespace {

/// Small blocks spread evenly over the units, where threads are few and long.
constexpr int block_threads = 128;

/// More lanes than this cost more registers than they save instructions.
constexpr int max_lanes = 8;

// The rest were measured on an H100.

/// The threads that a unit holds if each has 128 registers.
constexpr int unit_threads = 512;
/// With fewer weights than this, memory bounds a window however its lines are taken in.
constexpr int least_sliding_weights = 16;
/// The values that a sliding thread keeps at most.
constexpr int sliding_values = 160;
/// A strip of results has this many rows at least for each that it shares with the next.
constexpr int rows_per_halo = 7;
/// Strips are cut no further once there are so many waves of threads.
constexpr int enough_waves = 3;

/// The extents of what a thread's number stands for: a plane, a place or a strip along each leading
/// axis, a tile, and a vector of channels.
std::vector<Expr> work_items(const WindowProblem& problem, const WindowTiling& tiling) {
  const int column_lanes = problem.has_lanes_in_space() ? tiling.lanes : 1;
  std::vector<Expr> extents = {problem.window.shape.batch};
  for (const WindowSizes::Axis& axis : std::span(problem.axes()).first(problem.axes().size() - 1)) {
    extents.push_back(tiling.height ? Phases(axis, false).runs(*tiling.height) : axis.output);
  }
  extents.push_back(problem.columns(tiling.lanes).runs(tiling.width * column_lanes));
  extents.push_back(problem.channels() / (tiling.lanes / column_lanes));
  return extents;
}

loops::Kernel gpu_window(const WindowProblem& problem, const WindowTiling& tiling,
                         const device::Target& target) {
  const int column_lanes = problem.has_lanes_in_space() ? tiling.lanes : 1;
  const std::vector<Expr> extents = work_items(problem, tiling);
  const Expr items = product(extents);
  const bool has_thread_for_each = tiling.index_type == i32;

  loops::Kernel kernel = problem.kernel;
  kernel.condition = tiling.condition;
  kernel.index_type = tiling.index_type;
  kernel.threads = block_of(block_threads, target);
  kernel.blocks = ceil_div(items, kernel.threads);
  kernel.blocks = has_thread_for_each ? kernel.blocks : min(kernel.blocks, target.max_grid[0]);
  const int threads = kernel.threads;
  KernelBuilder builder(std::move(kernel));

  const auto compute = [&](const Expr& item) {
    const std::vector<Expr> place = unflatten(item, extents);
    const Expr column =
        problem.columns(tiling.lanes).start_of(place.end()[-2], tiling.width * column_lanes);
    WindowTile tile(builder, problem, tiling, target, place.front(),
                    place.back() * (tiling.lanes / column_lanes), column);
    sweep(tile, std::span(place).subspan(1, place.size() - 3));
  };
  const Expr own = loops::block_index() * threads + loops::thread_index();
  if (has_thread_for_each) {
    builder.when(less(own, items), [&] { compute(own); });
  } else {
    builder.loop(own, items, loops::block_count() * threads, compute);
  }
  return std::move(builder).finish();
}

class Rules {
 public:
  Rules(SharedWindow problem, Expr is_dense, const device::Target& target)
      : problem_(std::move(problem)),
        is_dense_(std::move(is_dense)),
        target_(std::make_shared<const device::Target>(target)) {}

  std::vector<Variant> offer_all(const SharedWindow& strided) && {
    const int widest = std::clamp(
        target_->vector_bytes / static_cast<int>(size_of(problem_->operand_type())), 1, max_lanes);
    // Narrower vectors are for the sizes that wider ones do not divide.
    for (int lanes = widest; lanes > 1; lanes /= 2) {
      if (takes(lanes) != 0) {
        offer_lanes(lanes);
      }
      if (divides(lanes) == 1) {
        break;
      }
    }
    offer_lanes(1);
    add("general", strided, {}, 1);
    return std::move(variants_);
  }

 private:
  Expr divides(int lanes) const {
    const WindowSizes::Axis& last = problem_->axes().back();
    return problem_->has_lanes_in_space()
               ? both(divisible(last.input, lanes), divisible(last.output, lanes))
               : divisible(problem_->channels(), lanes);
  }

  /// The condition under which whole, aligned vectors serve all accesses.
  Expr takes(int lanes) const {
    return lanes == 1 ? 1
                      : sym::all_of({divides(lanes), equal(aligned_inputs(), 1),
                                     equal(aligned_outputs(), 1),
                                     problem_->lanes(lanes, true).best_case(problem_->epilogue)});
  }

  /// Threads that have no channels lie along space, and one vector each keeps their accesses
  /// together.
  WindowTiling tiling_of(int lanes, int widest) const {
    const Phases columns = problem_->columns(lanes);
    const std::int64_t taps = columns.taps.constant().value_or(0);
    WindowTiling tiling{lanes, problem_->channels() == 1 ? 1 : even_width(columns.length(), widest),
                        taps > 0 && taps <= most_taps ? static_cast<int>(taps) : max_lanes};

    std::vector<Expr> spans = problem_->spans;
    for (const WindowSizes::Axis& axis : problem_->axes()) {
      // A tile reaches beyond the last output and the last tap.
      const Expr reach =
          (axis.kernel + max_lanes * (tiling.width + 1) * axis.stride) * axis.dilation;
      spans.push_back(axis.input + axis.output * axis.stride + reach +
                      max(axis.before, -axis.before));
    }

    std::vector<Expr> needs = {is_dense_, takes(lanes)};
    for (const Expr& span : spans) {
      needs.push_back(less_equal(span, max_narrow_span));
    }
    needs.push_back(less_equal(
        product(work_items(*problem_, tiling)),
        std::min(max_narrow_span, target_->max_grid[0] * block_of(block_threads, *target_))));
    tiling.condition = all_of(needs);
    tiling.index_type = i32;
    return tiling;
  }

  /// The threads that the GPU holds at once.
  std::int64_t wave() const {
    return std::int64_t{target_->compute_units} * std::min(unit_threads, target_->max_unit_threads);
  }

  Expr has_threads(const WindowTiling& tiling) const {
    return less_equal(wave() / 2, product(work_items(*problem_, tiling)));
  }

  void offer_lanes(int lanes) {
    offer_sliding(lanes);

    // More taps share more of a wider tile's loads, for which narrower vectors leave room.
    const Phases columns = problem_->columns(lanes);
    const bool has_many_taps = columns.taps.bounds().upper > 4 && !problem_->has_lanes_in_space();
    const auto width =
        static_cast<int>(std::max<std::int64_t>((has_many_taps ? 8 : 4) / columns.stride, 1));
    const WindowTiling wide = tiling_of(has_many_taps ? std::min(lanes, 4) : lanes, width);
    if (wide.width > 1) {
      add("windows", problem_, wide, has_threads(wide));
    }
    add("windows", problem_, tiling_of(lanes, 1), 1);
  }

  /// The weights, the open tiles, and the lines of two steps.
  std::int64_t values_kept(int lanes, int width) const {
    const Phases rows(problem_->axes()[0], false);
    const Phases columns = problem_->columns(lanes);
    const int channels = problem_->has_lanes_in_space() ? 1 : lanes;
    const int results = problem_->has_lanes_in_space() ? lanes : width;
    const Expr line = (results - 1) * columns.stride + columns.taps;
    return channels *
           (rows.taps * columns.taps + (open_tiles(rows) - 1) * results + 2 * rows.stride * line)
               .value();
  }

  /// With the most lanes that leave room for a tile of four vectors or more.
  void offer_sliding(int lanes) {
    if (!problem_->weights || !problem_->can_slide(sliding_values) ||
        problem_->window.shape.product(&WindowSizes::Axis::kernel).value() <
            least_sliding_weights) {
      return;
    }

    for (; lanes > 0; lanes /= 2) {
      for (const int width : {7, 4}) {
        if (values_kept(lanes, width) <= sliding_values) {
          const WindowTiling tiling = in_strips(tiling_of(lanes, width));
          add("sliding windows", problem_, tiling, has_threads(tiling));
          return;
        }
      }
    }
  }

  WindowTiling in_strips(WindowTiling tiling) const {
    const Phases rows(problem_->axes()[0], false);
    const auto shortest = rows_per_halo * std::max(open_tiles(rows) - 1, 1);
    tiling.height = max(rows.length(), 1);
    const Expr wanted =
        ceil_div(enough_waves * wave(), max(product(work_items(*problem_, tiling)), 1));
    tiling.height = ceil_div(*tiling.height, max(min(wanted, rows.length() / shortest), 1));
    return tiling;
  }

  /// It is chosen where it is right and `suits` holds.
  void add(const std::string& family, const SharedWindow& problem, const WindowTiling& tiling,
           const Expr& suits) {
    const Expr condition = both(tiling.condition, suits);
    const std::string name = braze::format("{} {}x{}", family, tiling.width, tiling.lanes);
    if (condition != 0 && std::ranges::count(variants_, name, &Variant::name) == 0 &&
        (variants_.empty() || variants_.back().condition != 1)) {
      variants_.push_back({name, condition, [problem, tiling, target = target_] {
                             return Kernels{{gpu_window(*problem, tiling, *target)}};
                           }});
      variants_.back().is_slow_to_compile = tiling.height.has_value();
    }
  }

  SharedWindow problem_;
  Expr is_dense_;
  std::shared_ptr<const device::Target> target_;
  std::vector<Variant> variants_;
};

}  // namespace

std::vector<Variant> gpu_window_variants(const SharedWindow& dense, const Expr& is_dense,
                                         const SharedWindow& strided,
                                         const device::Target& target) {
  return Rules(dense, is_dense, target).offer_all(strided);
}

}  // namespace braze::schedule
