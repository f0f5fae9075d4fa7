// Rearranges constant matrices, whose elements may be smaller than a byte, on the host.
#pragma once

#include <cstdint>

#include "base/file.h"

namespace braze::graph {

/// Where a matrix lies among the elements of a constant, counted from the lowest bits of a byte.
struct StoredMatrix {
  SharedBytes data;
  /// Of an element: a power of two up to 32.
  int bits;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride = columns;
  std::int64_t column_stride = 1;
  std::int64_t first = 0;
};

/// The rows one after another, each filled up to `length` elements of `bits`, which make whole
/// bytes. Each element is xor-ed with `flip`: its sign bit turns a signed code into an unsigned
/// one. Data that is so already is not copied.
SharedBytes pack_rows(const StoredMatrix& matrix, std::int64_t length, int bits, unsigned flip = 0);

}  // namespace braze::graph
