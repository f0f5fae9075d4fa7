#include "schedule/window/phase.h"

#include <numeric>
#include <utility>

namespace braze::schedule {
namespace {

/// The number whose product with `a` is 1 modulo `modulus`, by Euclid's algorithm. The two have no
/// common factor.
std::int64_t inverse(std::int64_t a, std::int64_t modulus) {
  std::int64_t factor = 1;
  std::int64_t next_factor = 0;
  for (std::int64_t b = modulus; b != 0; a = std::exchange(b, a % b)) {
    factor = std::exchange(next_factor, factor - a / b * next_factor);
  }
  return factor < 0 ? factor + modulus : factor;
}

}  // namespace

Phases::Phases(const WindowSizes::Axis& axis, bool transposed)
    : axis(axis), transposed(transposed), taps(axis.kernel) {
  const std::int64_t common = std::gcd(axis.stride.value(), axis.dilation.value());
  if (transposed) {
    pitch = axis.dilation.value() / common;
    period = (axis.stride * pitch).value();
    tap_step = -axis.stride.value() / common;
    taps = ceil_div(axis.kernel, -tap_step);
  } else {
    pitch = axis.dilation.value();
    period = pitch / common;
    stride = axis.stride.value() / common;
  }
}

Phases Phases::joined(const WindowSizes::Axis& axis) {
  Phases phases(axis, false);
  phases.period = phases.pitch = 1;
  phases.stride = axis.stride.value();
  phases.dilation = axis.dilation.value();
  return phases;
}

Expr Phases::runs(const Expr& outputs) const {
  return (period == 1 ? 1 : min(period, axis.output)) * ceil_div(length(), outputs);
}

Expr Phases::start_of(const Expr& run, const Expr& outputs) const {
  const Expr count = period == 1 ? 1 : min(period, axis.output);
  return run % count + run / count * period * outputs;
}

Phase::Phase(const Phases& phases, const Expr& first_output)
    : phases_(phases), first_output_(first_output) {
  const WindowSizes::Axis& axis = phases.axis;
  if (!phases.transposed) {
    first_input_ = first_output * axis.stride - axis.before;
    return;
  }

  // The output has the taps t for which the stride divides place - t * dilation.
  const Expr place = first_output + axis.before;
  const std::int64_t spacing = -phases.tap_step;
  const Expr common = axis.stride / spacing;
  const Expr lowest = place / common % spacing * inverse(phases.pitch, spacing) % spacing;
  is_reached_ = divisible(place, common);
  first_tap_ = lowest + (phases.taps - 1) * spacing;
  first_input_ = (place - first_tap_ * axis.dilation) / axis.stride;
}

Expr Phase::has_output(const Expr& number) const {
  return less(output(number), phases_.axis.output);
}

Expr Phase::has_input(const Expr& number) const {
  return sym::all_of(
      {is_reached_, less_equal(0, input(number)), less(input(number), phases_.axis.input)});
}

Expr Phase::has_tap(const Expr& number) const {
  return sym::all_of(
      {is_reached_, less(number, phases_.taps), less(tap(number), phases_.axis.kernel)});
}

}  // namespace braze::schedule
