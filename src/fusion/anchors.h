#pragma once

#include "fusion/partition.h"

namespace braze::fusion {

/// Moves pointwise groups into the anchored groups next to them, as far as the target's schedules
/// accept them: an anchor's only reader becomes its epilogue, and a cheap group that only an anchor
/// reads becomes the formula of that operand. A reduction hands over what it stores of an anchor's
/// result. This never adds a kernel. An anchored group may move down, to its first reader.
Partition fuse_with_anchors(const graph::Graph& graph, Partition partition,
                            const device::Target& target);

}  // namespace braze::fusion
