#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace braze {

/// The type of a tensor's elements. A boolean is one byte, 0 or 1.
enum class DType : std::uint8_t {
  boolean,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  f16,
  bf16,
  f32,
  f64,
  /// 8-bit floats, with 4 or 5 bits of exponent. They can be moved, cast and multiplied as
  /// matrices. The first has no infinities.
  f8e4m3,
  f8e5m2,
};

using enum DType;

/// Bytes in one element.
std::size_t size_of(DType type);

/// "f32", "bool" and so on.
std::string to_string(DType type);

}  // namespace braze
