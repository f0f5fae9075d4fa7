#include "graph/packing.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "base/private_copy.h"

namespace braze::graph {
namespace {

/// Of a transposed matrix, this many rows share the cache lines that they read.
constexpr std::int64_t band = 128;

std::uint32_t element_at(const char* bytes, std::int64_t index, int bits) {
  if (bits <= 8) {
    return static_cast<unsigned char>(bytes[index * bits / 8]) >> (index * bits % 8) &
           ((1U << bits) - 1);
  }
  std::uint32_t element = 0;
  std::memcpy(&element, bytes + index * (bits / 8), bits / 8);
  return element;
}

/// The place must hold zeros.
void set_element(char* bytes, std::int64_t index, int bits, std::uint32_t element) {
  if (bits <= 8) {
    char& byte = bytes[index * bits / 8];
    byte = static_cast<char>(byte | element << (index * bits % 8));
  } else {
    std::memcpy(bytes + index * (bits / 8), &element, bits / 8);
  }
}

}  // namespace

SharedBytes pack_rows(const StoredMatrix& matrix, std::int64_t length, int bits, unsigned flip) {
  const auto& [data, own_bits, rows, columns, row_stride, column_stride, first] = matrix;
  const std::int64_t size = rows * length * bits / 8;
  if (flip == 0 && bits == own_bits && length == columns && column_stride == 1 &&
      row_stride == columns && first * bits % 8 == 0) {
    return {data.owner, data.bytes.substr(first * bits / 8, size)};
  }

  std::string packed(size, '\0');
  const char* const from = data.bytes.data();
  char* const to = packed.data();
  for (std::int64_t top = 0; top < rows; top += band) {
    for (std::int64_t left = 0; left < columns; left += band) {
      const std::int64_t right = std::min(left + band, columns);
      for (std::int64_t row = top; row < std::min(top + band, rows); ++row) {
        for (std::int64_t column = left; column < right; ++column) {
          const std::int64_t index = first + row * row_stride + column * column_stride;
          set_element(to, row * length + column, bits, element_at(from, index, own_bits) ^ flip);
        }
      }
    }
  }
  release_pages(data);
  return SharedBytes::own(std::move(packed));
}

}  // namespace braze::graph
