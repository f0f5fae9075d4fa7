// The sum of each row, with CUB. Launch with grid(rows, Threads).
#include <cub/block/block_reduce.cuh>

template <typename T, int Threads>
__global__ void __launch_bounds__(Threads) row_sums(const T* in, T* sums, int columns) {
  using Reduction = cub::BlockReduce<T, Threads>;
  __shared__ typename Reduction::TempStorage storage;

  T sum = 0;
  for (int column = threadIdx.x; column < columns; column += Threads) {
    sum += in[(long long)blockIdx.x * columns + column];
  }
  sum = Reduction(storage).Sum(sum);
  if (threadIdx.x == 0) {
    sums[blockIdx.x] = sum;
  }
}
