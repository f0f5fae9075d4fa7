// out[column, row] = in[row, column], through a tile so that both reads and writes are coalesced.
// Launch with elements(columns, rows).block({32, 8}).per_thread({1, 4}).
constexpr int tile_size = 32;

template <typename T>
__global__ void transpose(const T* in, T* out, int rows, int columns) {
  // The extra column puts each row of the tile in another bank.
  __shared__ T tile[tile_size][tile_size + 1];
  const int first_row = blockIdx.y * tile_size;
  const int first_column = blockIdx.x * tile_size;
  const int x = threadIdx.x;

  for (int y = threadIdx.y; y < tile_size; y += blockDim.y) {
    if (first_row + y < rows && first_column + x < columns) {
      tile[y][x] = in[(long long)(first_row + y) * columns + first_column + x];
    }
  }
  __syncthreads();

  for (int y = threadIdx.y; y < tile_size; y += blockDim.y) {
    if (first_column + y < columns && first_row + x < rows) {
      out[(long long)(first_column + y) * rows + first_row + x] = tile[x][y];
    }
  }
}
