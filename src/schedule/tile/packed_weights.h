// A tile of a matmul whose weights are packed. They pass through shared memory as they are stored,
// and each thread decodes its own fragment of them. Tensor cores take only their first operand from
// registers, so they compute the result's transpose, which also suits few rows.
#pragma once

#include "schedule/tile/main_loop.h"

namespace braze::schedule {

/// The threads of a row share each run of so many codes, which must lie in one block.
inline constexpr int run_codes = 8;

/// Whether the weights have loops::Decode's format, which takes half the instructions of any other.
bool is_quick_to_decode(const Contraction& contraction);

/// The shared memory that one stage of the pipeline takes.
std::int64_t packed_stage_bytes(const Contraction& contraction, const MatrixTiling& tiling);

/// As accumulate_tile. The contraction has 16-bit floats, and boxes, of which b's are of the codes.
loops::BufferId accumulate_packed_tile(KernelBuilder& builder, const Contraction& contraction,
                                       const MatrixTiling& tiling, const TileOrigin& origin);

}  // namespace braze::schedule
