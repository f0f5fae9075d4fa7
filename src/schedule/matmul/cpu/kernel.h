#pragma once

#include "schedule/matmul/cpu/gemm.h"
#include "schedule/variant.h"

namespace braze::schedule::cpu::matmul {

/// One kernel for the whole group, which is right for all sizes and strides.
Kernels gemm_kernel(const Gemm& gemm);

}  // namespace braze::schedule::cpu::matmul
