// What the layers need to know about element types.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "braze/dtype.h"

namespace braze {

inline constexpr std::array all_dtypes = {boolean, i8,  i16,  i32, i64, u8,     u16,   u32,
                                          u64,     f16, bf16, f32, f64, f8e4m3, f8e5m2};

/// The highest rank of a tensor.
inline constexpr int max_rank = 8;

constexpr bool is_half(DType type) {
  return type == f16 || type == bf16;
}

constexpr bool is_fp8(DType type) {
  return type == f8e4m3 || type == f8e5m2;
}

/// A float that kernels hold as its bits, and convert before they compute with it.
constexpr bool is_narrow_float(DType type) {
  return is_half(type) || is_fp8(type);
}

constexpr bool is_byte(DType type) {
  return type == i8 || type == u8;
}

constexpr bool is_float(DType type) {
  return is_narrow_float(type) || type == f32 || type == f64;
}

constexpr bool is_signed_integer(DType type) {
  return type == i8 || type == i16 || type == i32 || type == i64;
}

constexpr bool is_integer(DType type) {
  return type != boolean && !is_float(type);
}

/// The type in which a kernel computes values that are stored as `type`.
constexpr DType compute_type(DType type) {
  return is_half(type) ? f32 : type;
}

/// The inverse of to_string.
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace braze
