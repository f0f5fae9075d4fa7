#include "schedule/warpgroup/boxes.h"

#include <algorithm>
#include <array>

#include "schedule/formula/indexing.h"

namespace braze::schedule {
namespace {

using Box = Contraction::Boxes::Box;
using Convolution = ConvolutionSizes<Expr>;

/// What a view's strides are multiples of.
constexpr int stride_bytes = 16;
/// That of the narrowest swizzle.
constexpr int narrowest_line_bytes = 32;

/// What a tensor map allows: the step between windows, and by the number of their axes, how far a
/// window may lie outside the tensor or a tap inside the window.
constexpr int max_window_step = 8;
constexpr std::array max_window_reach = {0, 32767, 127, 15};

/// Some of k: of a convolution, some of each tap's channels.
struct Operands {
  /// Where it starts in the whole of a buffer's k, which is `pitch` long.
  struct Range {
    int buffer;
    Expr start;
    Expr pitch;
  };

  Range a;
  Range b;
  Expr length;
  int element_bytes;
  /// How much of it a step takes.
  int depth = 0;

  Expr are_whole(const Expr& line) const { return divisible(line * element_bytes, stride_bytes); }
};

/// The greatest with which less than a third of the steps' length is beyond the ends of the lines.
int depth_for(std::span<const Operands> parts, int line_bytes) {
  const int element_bytes = parts[0].element_bytes;
  const auto is_wasteful = [&](int depth) {
    Expr excess = 0;
    for (const Operands& part : parts) {
      excess = excess + 2 * ceil_div(part.length, depth) * depth - 3 * part.length;
    }
    return less_equal(0, excess) == 1;
  };
  int depth = line_bytes / element_bytes;
  while (depth * element_bytes > narrowest_line_bytes && is_wasteful(depth)) {
    depth /= 2;
  }
  return depth;
}

OperandViews matmul_views(const MatmulSizes<Expr>& sizes, const Operands& operands) {
  const int depth = operands.depth;
  Expr condition = less(0, sizes.k);
  const auto source = [&](const Operands::Range& range, const Expr& side, bool runs_along_k) {
    const auto& [buffer, start, pitch] = range;
    const loops::View view =
        runs_along_k
            ? loops::View{buffer,
                          start,
                          {operands.length, side, sizes.batch},
                          {pitch, pitch * side}}
            : loops::View{
                  buffer, start * side, {side, operands.length, sizes.batch}, {side, side * pitch}};
    // Tensor cores take bytes only in lines along k.
    const bool is_legal = runs_along_k || operands.element_bytes > 1;
    condition = both(condition, is_legal ? operands.are_whole(view.strides[0]) : 0);
    return [=](const Expr& batch, const Expr& across, const Expr& step) {
      const Expr k = step * depth;
      return std::vector{Box{view, {runs_along_k ? k : across, runs_along_k ? across : k, batch}}};
    };
  };

  Contraction::Boxes boxes = {
      [steps = ceil_div(operands.length, depth)](const Expr&) { return steps; },
      source(operands.a, sizes.m, !sizes.a_transposed),
      source(operands.b, sizes.n, sizes.b_transposed)};
  return {std::move(boxes), depth, condition};
}

/// In a view with so many axes of windows.
Expr has_mappable_windows(const Convolution& sizes, std::size_t axes) {
  if (sizes.transposed || sizes.axes.empty() || axes >= max_window_reach.size()) {
    return 0;
  }

  const int reach = max_window_reach[axes];
  const auto is_near = [&](const Expr& distance) {
    return both(sym::less_equal(-reach, distance), less_equal(distance, reach));
  };
  std::vector<Expr> conditions;
  for (const auto& [input, output, kernel, stride, dilation, before] : sizes.axes) {
    conditions.insert(conditions.end(),
                      {stride.constant() ? less_equal(stride, max_window_step) : 0, less(0, input),
                       less(0, kernel), is_near(before), is_near((kernel - 1) * dilation),
                       is_near((output - 1) * stride - before - (input - 1))});
  }
  return all_of(conditions);
}

/// Each step takes some of one tap's channels.
OperandViews convolution_views(const Convolution& sizes, const Operands& operands) {
  const Operands::Range& a = operands.a;
  const Operands::Range& b = operands.b;
  const Expr channels = operands.length;
  const Expr filters = sizes.filters / sizes.groups;
  const Expr taps = sizes.product(&Convolution::Axis::kernel);
  const int depth = operands.depth;
  // A step must not reach into the next group, whose infinities the weights' zeros would not hide.
  // Where it would, the groups are the view's last axis, and the pictures one more of windows.
  const bool parts_groups = sizes.groups != 1 && divisible(channels, depth) != 1;
  const Expr condition = sym::all_of(
      {has_mappable_windows(sizes, sizes.axes.size() + (parts_groups ? 1 : 0)), less(0, channels),
       operands.are_whole(channels), parts_groups ? less(depth, 2 * channels) : 1});
  if (condition == 0) {
    return {{}, depth, 0};
  }

  loops::View x{a.buffer, a.start, {parts_groups ? channels : sizes.groups * channels}, {a.pitch}};
  std::vector<Expr> kernel;
  for (auto axis = sizes.axes.rbegin(); axis != sizes.axes.rend(); ++axis) {
    x.extents.push_back(axis->input);
    x.strides.push_back(x.strides.back() * axis->input);
    x.windows.push_back({axis->output, axis->before, static_cast<int>(axis->stride.value())});
    kernel.insert(kernel.begin(), axis->kernel);
  }
  x.extents.push_back(sizes.batch);
  if (parts_groups) {
    x.windows.push_back({sizes.batch, 0, 1});
    x.extents.push_back(sizes.groups);
    x.strides.push_back(channels);
  }
  const loops::View weights{
      b.buffer, b.start, {channels, sizes.filters, taps}, {taps * b.pitch, b.pitch}};

  const Expr in_tap = ceil_div(channels, depth);
  const Expr pixels = sizes.batch * sizes.product(&Convolution::Axis::output);
  const auto windows = [=](const Expr& group, const Expr& pixel, const Expr& step) {
    Box box{x, {step % in_tap * depth, pixel}};
    Expr& first = box.start[parts_groups ? 1 : 0];
    first = first + group * (parts_groups ? pixels : channels);
    const std::vector<Expr> tap = unflatten(step / in_tap, kernel);
    for (std::size_t axis = tap.size(); axis-- > 0;) {
      box.start.push_back(tap[axis] * sizes.axes[axis].dilation);
    }
    box.start.resize(x.extents.size(), 0);
    return std::vector{box};
  };
  const auto of_filters = [=](const Expr& group, const Expr& filter, const Expr& step) {
    return std::vector{
        Box{weights, {step % in_tap * depth, group * filters + filter, step / in_tap}}};
  };
  return {{[=](const Expr&) { return taps * in_tap; }, windows, of_filters}, depth, condition};
}

/// A tensor map takes about as long for a pixel's line as tensor cores do to multiply it by 128
/// filters. With fewer, the taps along the last axis had best share their lines. The windows are
/// then those of its first tap, and go on to where the last tap ends.
OperandViews sliding_views(const Convolution& sizes, const Operands& operands) {
  if (sizes.axes.empty()) {
    return {};
  }
  const Convolution::Axis& last = sizes.axes.back();
  const Expr reach = (last.kernel - 1) * last.dilation;
  if (last.stride != 1 || !reach.constant() || reach == 0 ||
      reach.value() > Contraction::Boxes::halo) {
    return {};
  }

  Convolution first_taps = sizes;
  first_taps.axes.back().kernel = 1;
  first_taps.axes.back().output = last.output + reach;
  OperandViews views = convolution_views(first_taps, operands);
  const Contraction::Boxes::Source weights = convolution_views(sizes, operands).boxes.b;
  if (views.condition == 0 || !weights) {
    return {};
  }

  const Expr in_tap = ceil_div(operands.length, views.depth);
  views.boxes.b = [=, taps = last.kernel](const Expr& group, const Expr& filter, const Expr& box) {
    const Expr step = box / taps;
    return weights(group, filter, (step / in_tap * taps + box % taps) * in_tap + step % in_tap);
  };
  views.boxes.taps = static_cast<int>(last.kernel.value());
  views.boxes.shift = static_cast<int>(last.dilation.value());
  views.width = last.output;
  return views;
}

/// The steps of the second follow those of the first.
OperandViews in_turn(OperandViews first, const OperandViews& second) {
  first.condition = both(first.condition, second.condition);
  if (first.condition == 0) {
    return first;
  }

  const Expr steps = first.boxes.steps(0);
  const auto either = [](const Contraction::Boxes::Source& early,
                         const Contraction::Boxes::Source& late, const Expr& change) {
    return [=](const Expr& batch, const Expr& across, const Expr& step) {
      std::vector<Box> boxes = early(batch, across, step);
      for (Box& box : boxes) {
        box.is_needed = both(box.is_needed, less(step, change));
      }
      // Where it is not needed, a box still has a place.
      Box& last = boxes.emplace_back(late(batch, across, max(step - change, 0))[0]);
      last.is_needed = less_equal(change, step);
      return boxes;
    };
  };
  first.boxes.steps = [all = steps + second.boxes.steps(0)](const Expr&) { return all; };
  first.boxes.a = either(first.boxes.a, second.boxes.a, steps);
  first.boxes.b = either(first.boxes.b, second.boxes.b, steps * first.boxes.taps);
  return first;
}

/// One for each strip, or else for all of k.
std::vector<Operands> parts_of(const Anchored& group, std::span<const Strip> strips) {
  const int a = std::get<int>(group.operands[0]);
  const int b = std::get<int>(group.operands[1]);
  const auto element_bytes = static_cast<int>(size_of(group.buffers[a]));
  const auto* window = std::get_if<Convolution>(&group.anchor);
  const Expr pitch =
      window != nullptr ? window->channels : std::get<MatmulSizes<Expr>>(group.anchor).k;
  const Expr k = window != nullptr ? pitch / window->groups : pitch;
  if (strips.empty()) {
    return {{{a, 0, pitch}, {b, 0, k}, k, element_bytes}};
  }

  std::vector<Operands> parts;
  std::int64_t start = 0;
  for (const Strip& strip : strips) {
    parts.push_back(
        {{strip.buffer, strip.start, strip.pitch}, {b, start, k}, strip.width, element_bytes});
    start += strip.width;
  }
  return parts;
}

}  // namespace

Contraction with_views(Contraction contraction, const OperandViews& views) {
  contraction.boxes = views.boxes;
  if (views.boxes.taps == 1) {
    return contraction;
  }

  const Expr width = views.width;
  const Expr padded = width + (views.boxes.taps - 1) * views.boxes.shift;
  contraction.m = exact_quotient(contraction.m, width).value_or(contraction.m / width) * padded;
  contraction.spans.push_back(contraction.batch * contraction.m);
  const auto unpadded = [=](Contraction::Run run) {
    run.exists = both(run.exists, less(run.row % padded, width));
    run.row = run.row - run.row / padded * (padded - width);
    return run;
  };

  Contraction::Epilogue& epilogue = contraction.epilogue;
  epilogue.finish = [=, finish = epilogue.finish](KernelBuilder& builder, auto runs) {
    std::vector<Contraction::Sums> moved(runs.begin(), runs.end());
    std::ranges::for_each(moved, [&](Contraction::Sums& sums) { sums.run = unpadded(sums.run); });
    finish(builder, moved);
  };
  const auto unpad = [&](auto& function) {
    if (function) {
      function = [=](KernelBuilder& builder, const Contraction::Run& run) {
        return function(builder, unpadded(run));
      };
    }
  };
  unpad(epilogue.streams.prefetch);
  unpad(epilogue.streams.load);
  return contraction;
}

OperandViews views_of(const Anchored& group, std::span<const Strip> strips, int line_bytes,
                      bool slides) {
  const auto* window = std::get_if<Convolution>(&group.anchor);
  const auto is_stored = [](const Anchored::Operand& operand) {
    return std::holds_alternative<int>(operand);
  };
  if (!std::ranges::all_of(group.operands, is_stored) || (slides && window == nullptr)) {
    return {};
  }

  std::vector<Operands> parts = parts_of(group, strips);
  const int depth = depth_for(parts, line_bytes);
  std::optional<OperandViews> all;
  for (Operands& part : parts) {
    part.depth = depth;
    OperandViews own = window == nullptr
                           ? matmul_views(std::get<MatmulSizes<Expr>>(group.anchor), part)
                           : (slides ? sliding_views : convolution_views)(*window, part);
    all = all ? in_turn(*std::move(all), own) : std::move(own);
  }
  return *std::move(all);
}

}  // namespace braze::schedule
