#include "elements.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace braze::tools {
namespace {

/// A float of 16 or 8 bits.
struct Format {
  explicit Format(DType type)
      : fraction_bits(type == f16      ? 10
                      : type == bf16   ? 7
                      : type == f8e4m3 ? 3
                                       : 2),
        sign(size_of(type) == 2 ? 0x8000 : 0x80),
        has_infinity(type != f8e4m3) {}

  int fraction_bits;
  unsigned sign;
  bool has_infinity;
  int bias = static_cast<int>(sign >> (fraction_bits + 1)) - 1;
  /// Infinity, or else the greatest number.
  unsigned overflow = has_infinity ? (2U * bias + 1) << fraction_bits : sign - 2;

  Number decode(unsigned bits) const {
    const unsigned size = bits & (sign - 1);
    const int exponent = std::max(static_cast<int>(size >> fraction_bits), 1);
    const Number steps = size - ((exponent - 1) << fraction_bits);
    const Number value = size > overflow ? NAN
                         : size == overflow && has_infinity
                             ? INFINITY
                             : std::ldexp(steps, exponent - bias - fraction_bits);
    return bits == size ? value : -value;
  }

  unsigned encode(Number value) const {
    const unsigned own_sign = std::signbit(value) ? sign : 0;
    if (!std::isfinite(value)) {
      return own_sign | (std::isnan(value) ? sign - 1 : overflow);
    }
    const int exponent = std::max(std::ilogb(value), 1 - bias);
    const auto steps = std::lrint(std::ldexp(std::abs(value), fraction_bits - exponent));
    return own_sign |
           std::min<unsigned>(((exponent + bias - 1) << fraction_bits) + steps, overflow);
  }
};

bool is_signed(DType type) {
  return type == i8 || type == i16 || type == i32 || type == i64;
}

bool holds(DType type, Number value) {
  const int bits = type == boolean ? 1 : 8 * size_of(type);
  const Number end = std::ldexp(Number{1}, bits - (is_signed(type) ? 1 : 0));
  return is_float(type) ||
         (value == std::trunc(value) && value < end && value >= (is_signed(type) ? -end : 0));
}

}  // namespace

bool is_float(DType type) {
  return type == f16 || type == bf16 || type == f32 || type == f64 || type == f8e4m3 ||
         type == f8e5m2;
}

DType parse_dtype(std::string_view name) {
  std::string names;
  for (int code = 0; code <= static_cast<int>(f8e5m2); ++code) {
    const auto type = static_cast<DType>(code);
    if (to_string(type) == name) {
      return type;
    }
    names += (code == 0 ? "" : ", ") + to_string(type);
  }
  throw std::invalid_argument(fmt::format("'{}' is not a type; there are {}", name, names));
}

Number parse_number(DType type, const std::string& text) {
  if (type == boolean && (text == "true" || text == "false")) {
    return text == "true" ? 1 : 0;
  }
  char* end = nullptr;
  const Number value = std::strtold(text.c_str(), &end);
  if (text.empty() || *end != '\0' || !holds(type, value)) {
    throw std::invalid_argument(fmt::format("'{}' is not a value of {}", text, to_string(type)));
  }
  return value;
}

Number load_element(DType type, const std::string& bytes, std::size_t index) {
  const std::size_t size = size_of(type);
  std::uint64_t bits = 0;
  std::memcpy(&bits, &bytes[index * size], size);

  if (is_float(type)) {
    return type == f64   ? std::bit_cast<double>(bits)
           : type == f32 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits))
                         : Format(type).decode(bits);
  }
  const std::size_t spare = 64 - 8 * size;
  return is_signed(type) ? Number(static_cast<std::int64_t>(bits << spare) >> spare) : Number(bits);
}

std::string encode_element(DType type, Number value) {
  std::uint64_t bits = 0;
  if (is_float(type)) {
    bits = type == f64   ? std::bit_cast<std::uint64_t>(static_cast<double>(value))
           : type == f32 ? std::bit_cast<std::uint32_t>(static_cast<float>(value))
                         : Format(type).encode(value);
  } else {
    bits = value < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(value))
                     : static_cast<std::uint64_t>(value);
  }
  return {reinterpret_cast<const char*>(&bits), size_of(type)};
}

}  // namespace braze::tools
