// Weights that are codes of a few bits, with a scale for each block. They stay so in memory: their
// bytes are packed as any others are, and so are the scales and the zero points.
#pragma once

#include <utility>

#include "schedule/matmul/cpu/weights.h"

namespace braze::schedule::cpu::matmul {

std::vector<Packing> quantized_packings(const Gemm& gemm);

/// For weights that are packed. Where the sums are integers, the rows are quantised too.
std::pair<std::unique_ptr<Rows>, std::unique_ptr<Weights>> quantized_operands(
    const Gemm& gemm, const Blocking& blocking, Signature& signature);

}  // namespace braze::schedule::cpu::matmul
