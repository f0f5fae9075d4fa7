// A window's group as its kernels see it, and the plain data that their rules choose.
#pragma once

#include <optional>
#include <vector>

#include "device/target.h"
#include "loops/ir.h"
#include "schedule/formula/placement.h"
#include "schedule/lower/lanes.h"
#include "schedule/window/phase.h"

namespace braze::schedule {

/// The epilogue's indices, beside row_index() for the channel and column_index() for the last axis
/// of space.
inline Expr plane_index() {
  return sym::symbol("$plane");
}

Expr leading_index(std::size_t axis);

/// More taps than this along the last axis are a loop.
inline constexpr int most_taps = 32;

struct WindowProblem {
  WindowProblem(const Anchored& group, PartLayout layout, const device::Target& target);

  const std::vector<WindowSizes::Axis>& axes() const { return window.shape.axes; }
  const Expr& channels() const { return window.shape.channels; }
  DType operand_type() const { return kernel.buffers[x].element; }

  /// Whether vectors run along the last axis of space, since there are no channels to run along.
  bool has_lanes_in_space() const;
  /// Whether a tile can slide down: it has two axes, no more taps than this, and windows that
  /// overlap along the first.
  bool can_slide(int most) const;
  /// Those of the last axis, for vectors of so many lanes.
  Phases columns(int lanes) const;
  /// For the epilogue's table.
  Lanes lanes(int count, bool aligned_access) const;

  WindowSizes window;
  /// Whether a vector can start before its line, with those lanes masked.
  bool masks_lanes;
  /// In which it combines.
  DType type;
  /// With its name, buffers and sizes, and nothing else.
  loops::Kernel kernel;
  int x;
  std::optional<int> weights = std::nullopt;

  /// A term varies in it if it does along any axis of space.
  Table epilogue;
  TermId result;
  /// As in Formula.
  std::vector<Expr> spans;
};

/// A thread's work: for one vector of channels, a tile of neighbouring results along the last axis.
struct WindowTiling {
  int lanes = 1;
  /// The vectors in a tile.
  int width = 1;
  /// The taps along the last axis whose code is laid out together. A loop takes any more.
  int taps = 1;
  /// If it is given, the tile slides down so many results of the first axis.
  std::optional<Expr> height = std::nullopt;

  /// What the kernel may assume.
  Expr condition = 1;
  DType index_type = i64;
};

/// The width, up to `widest`, that covers the extent in the fewest tiles and with the least to
/// spare.
int even_width(const Expr& extent, int widest);

}  // namespace braze::schedule
