// An anchored group together with its neighbours, where one kernel can compute them at some sizes.
#pragma once

#include "schedule/formula/anchored.h"

namespace braze::schedule {

/// The same columns of every row of a buffer.
struct Strip {
  int buffer;
  std::int64_t start;
  std::int64_t width;
  /// The length of the rows.
  std::int64_t pitch;
};

/// All of it is for calls whose inputs are dense.
struct Chain {
  /// Its buffers and sizes include the others'.
  Anchored group;
  /// The group before, which writes the anchor's first operand and perhaps more. It is for kernels
  /// that are so short that a launch costs more than computing it again in every block.
  std::optional<Formula> prologue = std::nullopt;
  /// If there are any, the group before only copies them side by side into the first operand,
  /// which need not be written.
  std::vector<Strip> strips = {};
  /// The groups after, which read what the anchored one writes in ways that its epilogue cannot:
  /// through a view, at several places, or along whole rows.
  std::vector<Formula> consumers = {};
  /// The buffers that nothing but the consumers reads, and that need not be written.
  std::vector<int> transient = {};
  /// For each buffer, whether it is one of the plan's constants.
  std::vector<bool> is_constant = {};
  /// Whether it is meant for the sizes at which the anchor has only a few rows.
  bool is_for_few_rows = false;
};

/// Whether one kernel can compute it. The prologue has no scan, scatter or check, and of what it
/// writes, the group reads the first operand and nothing else. Each consumer is pointwise, a
/// reduction or a scatter that replaces elements, and touches nothing that another or the prologue
/// writes. Only the anchor reads an operand that has strips.
bool is_sound(const Chain& chain);

void map_expressions(Chain& chain, const std::function<Expr(const Expr&)>& replace);

/// All that tells it from another.
std::string to_string(const Chain& chain);

}  // namespace braze::schedule
