// Transposes a matrix of floats with the tensor memory accelerator, which needs sm_90. Both maps
// have a box of 32 by 32, and a block of 32 by 32 threads takes one. The hardware clips it at the
// edges.
//
//   braze kernel transpose_tma.cu --name transpose --elements 200,100 --block 32,32 \
//     --arg 'f32[100,200]:random;box=32,32;swizzle=128' --arg 'f32[200,100]:0;box=32,32'

struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

__device__ unsigned shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

__global__ void transpose(const __grid_constant__ TensorMap from,
                          const __grid_constant__ TensorMap to) {
  __shared__ alignas(1024) float loaded[32][32];
  __shared__ alignas(128) float transposed[32][32];
  __shared__ unsigned long long arrival;
  const unsigned barrier = shared_address(&arrival);
  const int column = blockIdx.x * 32, row = blockIdx.y * 32;
  const int x = threadIdx.x, y = threadIdx.y;

  if (x == 0 && y == 0) {
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(barrier)
        : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
                 "n"(sizeof loaded)
                 : "memory");
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, "
        "{%2, %3}], [%4];" ::"r"(shared_address(loaded)),
        "l"(&from), "r"(column), "r"(row), "r"(barrier)
        : "memory");
  }
  __syncthreads();
  for (int has_arrived = 0; has_arrived == 0;) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.b32 %0, 1, 0, "
        "p; }"
        : "=r"(has_arrived)
        : "r"(barrier)
        : "memory");
  }

  // The swizzle has moved each chunk of four floats by the row's low three bits.
  transposed[y][x] = loaded[x][y ^ (x % 8 * 4)];
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();

  if (x == 0 && y == 0) {
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&to),
        "r"(row), "r"(column), "r"(shared_address(transposed))
        : "memory");
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
  }
}
