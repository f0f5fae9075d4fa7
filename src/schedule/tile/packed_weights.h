// A tile of a matmul whose weights have 4 bits. They pass through shared memory as they are stored,
// and each thread decodes its own fragment of them. Tensor cores take only their first operand from
// registers, so they compute the result's transpose, which also suits few rows.
#pragma once

#include "schedule/tile/main_loop.h"

namespace braze::schedule {

inline constexpr int codes_in_byte = 2;

/// The shared memory that one stage of the pipeline takes.
std::int64_t packed_stage_bytes(const MatrixTiling& tiling);

/// As accumulate_tile. The contraction has 16-bit floats, and boxes, of which b's are of
/// the codes. Each block of those is whole words, and the zero points, if any, are u8.
loops::BufferId accumulate_packed_tile(KernelBuilder& builder, const Contraction& contraction,
                                       const MatrixTiling& tiling, const TileOrigin& origin);

}  // namespace braze::schedule
