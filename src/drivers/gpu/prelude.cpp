#include "drivers/gpu/prelude.h"

namespace braze::gpu {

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

namespace detail {
#ifdef __HIP__
__device__ inline int warp_threads() { return warpSize; }
__device__ inline u16 narrow(float x) { return __builtin_bit_cast(u16, (_Float16)x); }
__device__ inline float widen(u16 x) { return __builtin_bit_cast(_Float16, x); }
template <typename T>
__device__ T from_lane(T value, int lane, int) { return __shfl(value, lane); }
#else
__device__ inline int warp_threads() { return 32; }
__device__ inline u16 narrow(float x) {
  u16 y;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));
  return y;
}
__device__ inline float widen(u16 x) {
  float y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));
  return y;
}
template <typename T>
__device__ T from_lane(T value, int lane, int lanes) {
  return __shfl_sync(0xffffffff >> (32 - lanes), value, lane);
}
#endif

__device__ inline int thread() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}
}  // namespace detail

// The 16-bit floats are for storage: they convert to and from float, which does the arithmetic.
struct half {
  half() = default;
  __device__ half(float value) : bits(detail::narrow(value)) {}
  __device__ operator float() const { return detail::widen(bits); }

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

// All threads of a warp or wavefront must call it, and each gets the result.
template <typename T, typename Combine = Sum>
__device__ T warp_reduce(T value, Combine combine = {}) {
  const int warp = detail::warp_threads();
  for (int distance = warp / 2; distance > 0; distance /= 2) {
    value = combine(value, detail::from_lane(value, detail::thread() % warp ^ distance, warp));
  }
  return value;
}

// All threads of a block of any size must call it, and each gets the result.
template <typename T, typename Combine = Sum>
__device__ T block_reduce(T value, Combine combine = {}) {
  __shared__ T partials[32];
  const int threads = blockDim.x * blockDim.y * blockDim.z;
  const int warp = detail::warp_threads();
  const int thread = detail::thread();
  const int lane = thread % warp;
  const int lanes = threads - (thread - lane) < warp ? threads - (thread - lane) : warp;

  for (int distance = warp / 2; distance > 0; distance /= 2) {
    const T other = detail::from_lane(value, lane + distance, lanes);
    if (lane + distance < lanes) {
      value = combine(value, other);
    }
  }
  if (lane == 0) {
    partials[thread / warp] = value;
  }
  __syncthreads();

  value = partials[0];
  for (int index = 1; index * warp < threads; ++index) {
    value = combine(value, partials[index]);
  }
  // The next call writes the same memory.
  __syncthreads();
  return value;
}

}  // namespace braze
)cuda";

}  // namespace braze::gpu
