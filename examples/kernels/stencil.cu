// The seven-point Laplacian of a field that is zero outside its box.
// Launch with elements(width, height, depth).per_thread({1, ROWS, PLANES}), in any block.
#ifndef ROWS
#define ROWS 1
#endif
#ifndef PLANES
#define PLANES 1
#endif

extern "C" __global__ void stencil(const float* __restrict__ in, float* __restrict__ out, int width,
                                   int height, int depth) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int first_y = (blockIdx.y * blockDim.y + threadIdx.y) * ROWS;
  const int first_z = (blockIdx.z * blockDim.z + threadIdx.z) * PLANES;
  const long long plane = (long long)width * height;

#pragma unroll
  for (int step = 0; step < ROWS * PLANES; ++step) {
    const int y = first_y + step % ROWS;
    const int z = first_z + step / ROWS;
    if (x < width && y < height && z < depth) {
      const long long i = z * plane + (long long)y * width + x;
      out[i] = (x > 0 ? in[i - 1] : 0) + (x + 1 < width ? in[i + 1] : 0) +
               (y > 0 ? in[i - width] : 0) + (y + 1 < height ? in[i + width] : 0) +
               (z > 0 ? in[i - plane] : 0) + (z + 1 < depth ? in[i + plane] : 0) - 6 * in[i];
    }
  }
}
