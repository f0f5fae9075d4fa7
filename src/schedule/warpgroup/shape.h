// The ways in which warpgroups can share out a contraction, and how long each takes.
#pragma once

#include <span>

#include "device/target.h"
#include "schedule/formula/anchored.h"
#include "schedule/tile/contraction.h"

namespace braze::schedule {

struct TileShape {
  enum class Work : std::uint8_t {
    /// Two teams take alternate tiles, and each one's epilogue runs under the other's main loop.
    ping_pong,
    /// One team, whose tile can be twice as large.
    together,
    /// The same, for a part of k.
    split,
  };

  Work work;
  int rows;
  int columns;
  /// In a team.
  int warpgroups = 1;
  /// How much of k a step takes, unless the operands' lines are shorter.
  int line_bytes = 128;
  /// As in MatrixTiling.
  bool is_transposed = false;
  /// The blocks of a cluster, whose tiles together have whole rows.
  int cluster = 1;
  /// As in views_of.
  bool slides = false;
};

/// For operands of that type. The last also serves results whose rows are not whole vectors.
std::span<const TileShape> shapes_for(DType type);

/// Those that can each have a block at the same time.
int usable_units(const TileShape& shape, const device::Target& target);

/// Into how many parts k is cut, none of which is empty. The contraction has boxes.
Expr part_count(const TileShape& shape, const Contraction& contraction,
                const device::Target& target);

/// In picoseconds, if its boxes are `depth` deep. Only the order of the estimates matters.
Expr estimated_time(const TileShape& shape, const Contraction& contraction, int depth,
                    const device::Target& target);

/// What a library takes for a weight's gradient, where it has tiles that fill the units and a
/// transposed left operand leaves us none. Nothing for any other matmul.
std::optional<Expr> library_time(const Contraction& contraction, const device::Target& target);

/// What a chain's consumers take as kernels of their own, after a result of that type, and what
/// they add to the time of a kernel with such tiles.
Expr time_apart(const std::vector<Formula>& consumers, DType type);
int time_in_epilogue(const TileShape& shape, bool reduces);

/// What a kernel takes that copies a chain's strips into the first operand.
Expr time_to_join(const Anchored& group);

}  // namespace braze::schedule
