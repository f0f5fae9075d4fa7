#include "drivers/cuda/prelude.h"

namespace braze::cuda {

const char* const prelude_text = R"cuda(#pragma once

namespace braze {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

// The 16-bit floats are for storage: they convert to and from float, which does the arithmetic.
struct half {
  half() = default;
  __device__ half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  __device__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }

  u16 bits;
};

struct bfloat16 {
  bfloat16() = default;
  __device__ bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const u32 wide = __float_as_uint(value);
    bits = value != value ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
#endif
  }
  __device__ operator float() const { return __uint_as_float(u32{bits} << 16); }

  u16 bits;
};

// This thread's place along x among all the grid's threads, and their number.
__device__ inline i64 global_index() { return i64{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline i64 global_count() { return i64{gridDim.x} * blockDim.x; }

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const { return a + b; }
};

// Max and Min pass NaN on.
struct Max {
  template <typename T>
  __device__ T operator()(T a, T b) const { return a > b || a != a ? a : b; }
};

struct Min {
  template <typename T>
  __device__ T operator()(T a, T b) const { return a < b || a != a ? a : b; }
};

// All 32 threads of a warp must call it, and each gets the result.
template <typename T, typename Combine = Sum>
__device__ T warp_reduce(T value, Combine combine = {}) {
  for (int distance = 16; distance > 0; distance /= 2) {
    value = combine(value, T(__shfl_xor_sync(0xffffffff, value, distance)));
  }
  return value;
}

// All threads of a block of any size must call it, and each gets the result.
template <typename T, typename Combine = Sum>
__device__ T block_reduce(T value, Combine combine = {}) {
  __shared__ T partials[32];
  const int threads = blockDim.x * blockDim.y * blockDim.z;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const int lane = thread % 32;
  const int lanes = min(32, threads - (thread - lane));

  for (int distance = 16; distance > 0; distance /= 2) {
    const T other = __shfl_down_sync(0xffffffff >> (32 - lanes), value, distance);
    if (lane + distance < lanes) {
      value = combine(value, other);
    }
  }
  if (lane == 0) {
    partials[thread / 32] = value;
  }
  __syncthreads();

  value = partials[0];
  for (int warp = 1; warp * 32 < threads; ++warp) {
    value = combine(value, partials[warp]);
  }
  // The next call writes the same memory.
  __syncthreads();
  return value;
}

}  // namespace braze
)cuda";

}  // namespace braze::cuda
