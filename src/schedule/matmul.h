// Matrix products for targets and types that no library serves.
#pragma once

#include "graph/graph.h"
#include "schedule/variant.h"

namespace braze::schedule {

/// The sizes of the kernel below: batch, m, n and k.
std::vector<Expr> matmul_sizes();

/// A general variant for dense matrices, which takes the buffers c, a and b.
Variant matmul_variant(DType type, graph::Matmul layout, const device::Target& target);

}  // namespace braze::schedule
