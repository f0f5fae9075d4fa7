// Winograd's F(2x2, 3x3): a row is a box of 2 by 2 results, which takes 16 products for each
// channel and filter where the direct sum takes 36. Larger boxes would save more, but they lose
// digits.
#pragma once

#include "schedule/families.h"
#include "schedule/matmul/cpu/rows.h"

namespace braze::schedule::cpu::matmul {

std::unique_ptr<Rows> winograd_rows(const Gemm& gemm, const Blocking& blocking,
                                    Signature& signature);

Packing winograd_packing(const Gemm& gemm);

}  // namespace braze::schedule::cpu::matmul
