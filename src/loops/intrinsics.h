// The names and operands of the intrinsics.
#pragma once

#include <array>
#include <string_view>

#include "loops/ir.h"

namespace braze::loops {

struct IntrinsicInfo {
  /// For a count that is not fixed.
  static constexpr int any = -1;

  /// In the text form, and of the helper that an emitter calls.
  std::string_view name;
  int places;
  int arguments;
  bool takes_map = false;
};

/// In the order of Intrinsic::Op.
inline constexpr auto intrinsics = std::to_array<IntrinsicInfo>({
    {"init_signal", 1, 0},
    {"arrive_at_signal", 1, 0},
    {"expect_bytes", 1, 0},
    {"await_signal", 1, 1},
    {"copy_box", 2, IntrinsicInfo::any, true},
    {"copy_windows", 2, IntrinsicInfo::any, true},
    {"prefetch_map", 0, 0, true},
    {"await_multiplies", IntrinsicInfo::any, 0},
    {"sync_threads", 0, 1},
    {"arrive_threads", 0, 1},
    {"grow_registers", 0, 0},
    {"shrink_registers", 0, 0},
});

inline const IntrinsicInfo& info(Intrinsic::Op op) {
  return intrinsics[static_cast<std::size_t>(op)];
}

}  // namespace braze::loops
