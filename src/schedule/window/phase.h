// Along one axis, any window falls into phases: sets of evenly spaced outputs that have the same
// taps and share their inputs. Over the inputs that it reads, a phase is a plain window, neither
// dilated nor transposed, so that one kernel serves them all.
#pragma once

#include "schedule/formula/anchored.h"

namespace braze::schedule {

/// What all the phases of an axis have in common.
struct Phases {
  Phases(const WindowSizes::Axis& axis, bool transposed);

  /// With a single phase, whose neighbouring outputs can be the lanes of a vector. The axis is not
  /// transposed.
  static Phases joined(const WindowSizes::Axis& axis);

  /// The outputs in the longest phase.
  Expr length() const { return ceil_div(axis.output, period); }
  /// How many runs of so many outputs cover all phases, and the first output of each.
  Expr runs(const Expr& outputs) const;
  Expr start_of(const Expr& run, const Expr& outputs) const;

  WindowSizes::Axis axis;
  bool transposed;
  /// From one output of a phase to the next.
  std::int64_t period = 1;
  /// From one of its inputs to the next.
  std::int64_t pitch = 1;
  /// Under its tap t, its output j has its input j * stride + t * dilation.
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  /// The most that a phase has.
  Expr taps;
  /// From one of its taps to the next, among the kernel's. Transposed, they go backwards.
  std::int64_t tap_step = 1;
};

/// A phase from one of its outputs on. Each function takes a number in the phase, and gives a place
/// along the axis.
class Phase {
 public:
  Phase(const Phases& phases, const Expr& first_output);

  Expr output(const Expr& number) const { return first_output_ + phases_.period * number; }
  Expr input(const Expr& number) const { return first_input_ + phases_.pitch * number; }
  Expr tap(const Expr& number) const { return first_tap_ + phases_.tap_step * number; }

  Expr has_output(const Expr& number) const;
  Expr has_input(const Expr& number) const;
  Expr has_tap(const Expr& number) const;

 private:
  const Phases& phases_;
  Expr first_output_;
  Expr first_input_;
  Expr first_tap_ = 0;
  /// Some outputs of a transposed window lie in the gaps between all its taps.
  Expr is_reached_ = 1;
};

}  // namespace braze::schedule
