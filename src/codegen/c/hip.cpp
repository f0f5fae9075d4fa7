// HIP C++ as hiprtc takes it with no header. A shuffle spans the wavefront, however wide that is.

#include "codegen/c/dialect.h"

namespace braze::codegen::c {

const Dialect& hip() {
  static const Dialect dialect = {
      .function_qualifiers = "static __device__ inline __attribute__((always_inline))",
      // HIP's second launch bound counts wavefronts for each SIMD, not blocks, so it is left out.
      .entry_point = R"(extern "C" __global__ void __launch_bounds__($0))",
      .restrict_qualifier = "__restrict__",
      .shared_memory = "__shared__ u8 shared_memory[$0] __attribute__((aligned(16)));",
      .thread = "threadIdx.x",
      .block = "blockIdx.x",
      .blocks = "gridDim.x",
      .barrier = "__syncthreads();",
      .shuffle = "__shfl_xor($0, $1)",
      .atomic_add = "atomicAdd",
      .helpers = with_plain_helpers({
          {"widen_f16", "DEVICE f32 widen_f16(f16 x) { return __builtin_bit_cast(_Float16, x); }"},
          {"narrow_f16",
           "DEVICE f16 narrow_f16(f32 x) { return __builtin_bit_cast(f16, (_Float16)x); }"},
      })};
  return dialect;
}

}  // namespace braze::codegen::c
