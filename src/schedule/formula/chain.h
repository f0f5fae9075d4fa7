// An anchored group together with the group before it, for kernels that are so short that a launch
// costs more than computing that one again in every block.
#pragma once

#include "schedule/formula/anchored.h"

namespace braze::schedule {

/// All of it is for calls whose inputs are dense.
struct Chain {
  /// Its buffers and sizes include the prologue's.
  Anchored group;
  /// It writes the anchor's first operand, and perhaps more.
  std::optional<Formula> prologue = std::nullopt;
  /// For each buffer, whether it is one of the plan's constants.
  std::vector<bool> is_constant = {};
};

/// Whether one kernel can compute it: the prologue has no scan, scatter or check, and of what it
/// writes, the group reads the first operand and nothing else.
bool is_sound(const Chain& chain);

void map_expressions(Chain& chain, const std::function<Expr(const Expr&)>& replace);

/// All that tells it from another.
std::string to_string(const Chain& chain);

}  // namespace braze::schedule
