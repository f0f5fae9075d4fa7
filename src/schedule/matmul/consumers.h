// A GPU's tiled matmul or convolution that computes a chain's consumers too.
#pragma once

#include "schedule/formula/consumers.h"
#include "schedule/matmul/kernels.h"

namespace braze::schedule {

/// With the parts, the runs and the prefetches that suit the consumers.
Contraction with_consumers(Contraction contraction, const Consumers& consumers,
                           const device::Target& target);

/// Whether they go over each row more than once, which must then lie in one tile or one cluster's.
bool needs_whole_rows(const Consumers& consumers);

/// The shared memory through which the blocks of a cluster exchange their partial results.
int mailbox_bytes(const Consumers& consumers, int cluster);

/// Has the tiling hand over its sums as the consumers need them. Returns the condition on sizes
/// under which it can.
Expr arrange_for(const Consumers& consumers, const Contraction& contraction, MatrixTiling& tiling);

/// Where a row that is reduced has several tiles, a second kernel merges their partial results. So
/// it does for columns.
Kernels matmul_with_consumers(Contraction contraction, const Consumers& consumers,
                              const MatrixTiling& tiling, const MatmulLaunch& launch,
                              const device::Target& target);

}  // namespace braze::schedule
