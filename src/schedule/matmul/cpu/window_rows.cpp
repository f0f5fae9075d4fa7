// The rows of a direct convolution are its windows. Those that need neither padding nor another
// type are read where they lie. Otherwise a block's lines of x are staged, once for each tap of the
// other axes, so that the taps along the last axis still share their pixels.
//
// A transposed convolution is a plain one for each phase, which is a place within the stride, over
// the taps that reach it.
#include <algorithm>
#include <numeric>
#include <utility>

#include "schedule/formula/indexing.h"
#include "schedule/matmul/cpu/lines.h"

namespace braze::schedule::cpu::matmul {
namespace {

using WindowAxis = Window::Axis;

/// About the least that a block has of a long line. Taps that are further apart share no pixels.
constexpr std::int64_t usual_line_pixels = 64;

/// The taps of one axis that reach a phase.
struct PhaseTaps {
  Expr count;
  /// Among the weights' taps.
  Expr first;
  std::int64_t step;
  /// Among those of the window, which they cross backwards.
  Expr window_first;
  std::int64_t window_step;
};

/// They are those for which tap * dilation = phase + before, modulo the stride.
PhaseTaps taps_of(KernelBuilder& builder, const WindowAxis& axis, const Expr& behind,
                  const Expr& phase) {
  const std::int64_t common = std::gcd(axis.stride.value(), axis.dilation.value());
  const std::int64_t period = axis.stride.value() / common;
  const std::int64_t gap = axis.dilation.value() / common;
  std::int64_t inverse = 1;
  while (gap % period * inverse % period != 1 % period) {
    ++inverse;
  }

  const Expr place = phase + axis.before;
  const Expr first = builder.name(place / common % period * inverse % period);
  const Expr count = divisible(axis.kernel, period) == 1 ? axis.kernel / period
                                                         : ceil_div(axis.kernel - first, period);
  return {at_least(builder, 0, select(divisible(place, common), count, 0)), first, period,
          builder.name((place - first * axis.dilation) / axis.stride + behind), -gap};
}

/// The taps that reach the input for some result. Of a widely dilated kernel over a small input, as
/// in a segmenter's pyramid, the outer ones meet only padding.
Range reaching_taps(const WindowAxis& axis, Signature& signature) {
  const Expr behind = axis.before - (axis.output - 1) * axis.stride;
  const Expr first = max(min(ceil_div(behind, axis.dilation), axis.kernel - 1), 0);
  const Expr end = min(ceil_div(axis.before + axis.input, axis.dilation), axis.kernel);
  const Expr begin = signature.size(first);
  return {begin, begin + signature.count(end - first)};
}

class WindowRows final : public Rows {
 public:
  WindowRows(const Gemm& gemm, const Blocking& blocking, Signature& signature)
      : gemm_(gemm), blocking_(blocking), window_(window_of(gemm)) {
    const WindowAxis& last = window_.axes.back();
    shares_pixels_ = gemm.joins_taps || last.dilation.bounds().upper <
                                            std::min(last.output.bounds().upper, usual_line_pixels);
    if (gemm.is_staged) {
      const Expr rows = blocking.most_rows;
      const Expr between_lines = (rows / max(last.output, 1) + 1) * max(reach() - last.stride, 0);
      staging_.emplace(gemm, blocking, signature, gemm.arithmetic.a, product(staged_taps()),
                       (rows * last.stride + between_lines + reach()) * window_.channels);
    }
    if (gemm.convolution.transposed) {
      phases_.emplace(gemm.convolution, each_axis(gemm.convolution, &WindowAxis::stride),
                      signature);
    }

    const auto is_dilated = [](const WindowAxis& axis) {
      return axis.dilation != 1 && axis.before != 0;
    };
    if (!phases_ && !gemm.joins_taps && is_float(gemm.left_type()) &&
        std::ranges::any_of(window_.axes, is_dilated)) {
      for (const WindowAxis& axis : window_.axes) {
        reaching_.push_back(reaching_taps(axis, signature));
      }
    }

    group_channels_ = gemm.groups == 1 ? 0 : signature.size(window_.channels / gemm.groups);
    window_ = with_any_images(std::move(window_), signature);
    for (WindowAxis& axis : window_.axes) {
      axis.stride = signature.count(axis.stride);
      axis.dilation = signature.count(axis.dilation);
      // The other extents are divisors.
      if (&axis == &window_.axes.front() || (gemm.joins_taps && &axis == &window_.axes.back())) {
        axis.kernel = signature.size(axis.kernel);
      }
    }
  }

  void stage(KernelBuilder& builder, const RowBlock& block) override {
    starts_.emplace(builder, blocking_);
    if (phases_) {
      phases_->start_block(builder, blocking_);
    }

    // Staged lines follow each other with their padding, from the block's first pixel on.
    const WindowAxis& last = window_.axes.back();
    const Expr pitch = (last.output - 1) * last.stride + reach();
    const Expr skipped = at_least(
        builder, 0, block.top / last.output * pitch + block.top % last.output * last.stride);

    for_each_line(builder, window_, block, [&](const Line& line) {
      const std::vector<Expr> corner(window_.axes.size(), 0);
      const Expr first = staging_ ? line.number * pitch - skipped
                                  : line_under(window_, line, corner).start - last.before;
      const Expr start =
          builder.name((staging_ ? staging_->slot() : 0) + first * window_.channels, {});
      builder.loop(line.pixels.begin, line.pixels.end, 1, [&](const Expr& pixel) {
        starts_->set(builder, pixel + line.shift, start + pixel * last.stride * window_.channels);
        if (phases_) {
          phases_->note(builder, line, pixel);
        }
      });
      if (staging_) {
        stage_line(builder, line, start);
      }
    });
  }

  loops::BufferId buffer() const override {
    return staging_ ? staging_->buffer() : gemm_.left_buffer();
  }

  Expr start(KernelBuilder& builder, const RowBlock& /*block*/, const Expr& row) const override {
    return starts_->get(builder, row);
  }

  Part part(KernelBuilder& builder, const Expr& number) const override {
    if (phases_) {
      return phase_of(builder, number / gemm_.phases, number % gemm_.phases);
    }
    if (!reaching_.empty()) {
      return reaching_part(number);
    }
    const std::vector<Expr> taps = kernel(/*has_last=*/!gemm_.joins_taps);
    return {number, 0, product(taps), [this, number, taps](const Expr& segment) {
              return Segment{offset_of(number, unflatten(segment, taps)), segment};
            }};
  }

  ResultRow result(KernelBuilder& builder, const RowBlock& block, const Part& part, const Expr& row,
                   const Expr& /*number*/) const override {
    return phases_ ? phases_->result(builder, row, part.phase) : ResultRow{block.top + row};
  }

 private:
  std::vector<Expr> kernel(bool has_last) const {
    std::vector<Expr> taps = each_axis(window_, &WindowAxis::kernel);
    taps.back() = has_last ? taps.back() : 1;
    return taps;
  }

  /// Each has a plane.
  std::vector<Expr> staged_taps() const { return kernel(/*has_last=*/!shares_pixels_); }

  /// The pixels that one window has in a staged line.
  Expr reach() const {
    const WindowAxis& last = window_.axes.back();
    return shares_pixels_ ? max(last.kernel - 1, 0) * last.dilation + 1 : 1;
  }

  Expr offset_of(const Expr& group, std::vector<Expr> taps) const {
    const Expr channel = group * group_channels_;
    if (!staging_) {
      for (std::size_t i = 0; i < taps.size(); ++i) {
        taps[i] = taps[i] * window_.axes[i].dilation;
      }
      return flatten(taps, each_axis(window_, &WindowAxis::input)) * window_.channels + channel;
    }
    const Expr along = shares_pixels_ ? std::exchange(taps.back(), 0) : 0;
    return flatten(taps, staged_taps()) * staging_->plane() +
           along * window_.axes.back().dilation * window_.channels + channel;
  }

  /// `start` is where the first plane would have the line's first window.
  void stage_line(KernelBuilder& builder, const Line& line, const Expr& start) const {
    const WindowAxis& last = window_.axes.back();
    const Expr& channels = window_.channels;
    const Expr begin = at_least(builder, 0, line.pixels.begin * last.stride);
    const Expr end = at_least(builder, 1, (line.pixels.end - 1) * last.stride + reach());

    builder.loop(0, product(staged_taps()), 1, [&](const Expr& plane) {
      const std::vector<Expr> taps = unflatten(plane, staged_taps());
      const auto [source, exists] = line_under(window_, line, taps);
      const Expr before = last.before - taps.back() * last.dilation;
      const Expr left = at_least(builder, 0, min(max(before, begin), end));
      const Expr right =
          at_least(builder, 0, select(exists, min(max(before + last.input, left), end), left));

      const Expr to = start + plane * staging_->plane();
      staging_->clear(builder, to + begin * channels, (left - begin) * channels);
      staging_->copy(builder, to + left * channels, gemm_.left_buffer(),
                     (source + left - before) * channels,
                     at_least(builder, 0, (right - left) * channels));
      staging_->clear(builder, to + right * channels, (end - right) * channels);
    });
  }

  Part reaching_part(const Expr& group) const {
    std::vector<Expr> counts;
    for (const Range& taps : reaching_) {
      counts.push_back(taps.end - taps.begin);
    }
    const auto segment = [this, group, counts](const Expr& number) {
      std::vector<Expr> taps = unflatten(number, counts);
      for (std::size_t i = 0; i < taps.size(); ++i) {
        taps[i] = taps[i] + reaching_[i].begin;
      }
      return Segment{offset_of(group, taps), flatten(taps, kernel(/*has_last=*/true))};
    };
    return {group, 0, product(counts), segment};
  }

  Part phase_of(KernelBuilder& builder, const Expr& group, const Expr& phase) const {
    const std::vector<Expr> place = phases_->place_of(phase);
    std::vector<PhaseTaps> axes;
    std::vector<Expr> counts;
    for (std::size_t i = 0; i < place.size(); ++i) {
      axes.push_back(taps_of(builder, gemm_.convolution.axes[i], window_.axes[i].before, place[i]));
      counts.push_back(axes.back().count);
    }

    const auto segment = [this, group, axes, counts](const Expr& number) {
      std::vector<Expr> taps = unflatten(number, counts);
      std::vector<Expr> in_window;
      for (std::size_t i = 0; i < taps.size(); ++i) {
        in_window.push_back(axes[i].window_first + taps[i] * axes[i].window_step);
        taps[i] = axes[i].first + taps[i] * axes[i].step;
      }
      return Segment{offset_of(group, in_window),
                     flatten(taps, each_axis(gemm_.convolution, &WindowAxis::kernel))};
    };
    return {group, phase, product(counts), segment};
  }

  const Gemm& gemm_;
  const Blocking& blocking_;
  Window window_;
  Expr group_channels_;
  /// Whether the taps along the last axis read one staged line.
  bool shares_pixels_;
  /// For each axis, unless all taps are taken.
  std::vector<Range> reaching_;
  std::optional<Staging> staging_;
  std::optional<Phases> phases_;
  std::optional<RowTable> starts_;
};

}  // namespace

std::unique_ptr<Rows> window_rows(const Gemm& gemm, const Blocking& blocking,
                                  Signature& signature) {
  return std::make_unique<WindowRows>(gemm, blocking, signature);
}

}  // namespace braze::schedule::cpu::matmul
