// The layout of the floats that are narrower than f32.
#pragma once

#include "base/dtype.h"

namespace braze {

struct FloatFormat {
  explicit constexpr FloatFormat(DType type)
      : bits(is_half(type) ? 16 : 8),
        fraction_bits(type == f16      ? 10
                      : type == bf16   ? 7
                      : type == f8e4m3 ? 3
                                       : 2),
        has_infinity(type != f8e4m3) {}

  int bits;
  int fraction_bits;
  bool has_infinity;

  int bias = (1 << (bits - 2 - fraction_bits)) - 1;
  int sign = 1 << (bits - 1);
  /// What an overflow gives: infinity, or else the greatest number. Greater magnitudes are NaN.
  int overflow = has_infinity ? (sign - 1) >> fraction_bits << fraction_bits : sign - 2;
  int nan = has_infinity ? overflow | 1 << (fraction_bits - 1) : sign - 1;
};

}  // namespace braze
