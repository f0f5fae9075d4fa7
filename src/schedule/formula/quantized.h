#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace braze::schedule {

/// A matmul's second operand as graph::Dequantize stores it, for kernels that decode it themselves.
struct Quantized {
  int bits;
  std::int64_t block;
  /// In a row. The last may reach beyond k.
  std::int64_t blocks;

  /// Among the group's buffers. All are dense, with a row for each column of the result.
  int codes;
  int scales;
  /// They are u8, or of the scales' type. Without them, each is 2^(bits - 1).
  std::optional<int> zeros;

  std::vector<float> levels;
  /// As in graph::Matmul.
  bool allows_int8;
};

}  // namespace braze::schedule
