// y += a x. The loop makes it right under both elements(count) and grid_stride(count).
extern "C" __global__ void saxpy(float a, const float* x, float* y, int count) {
  const long long threads = (long long)gridDim.x * blockDim.x;
  for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += threads) {
    y[i] += a * x[i];
  }
}
