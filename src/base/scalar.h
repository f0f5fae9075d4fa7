// One number of any element type, held exactly.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/dtype.h"

namespace braze {

class Scalar {
 public:
  /// Converts as a cast does: floats round to nearest even, integers saturate, NaN gives 0.
  static Scalar from_double(DType type, double value);
  /// Converts as a cast does: integers wrap.
  static Scalar from_integer(DType type, std::int64_t value);
  /// Reads one element from memory, which need not be aligned.
  static Scalar load(DType type, const void* address);
  /// The inverse of to_string.
  static std::optional<Scalar> parse(DType type, std::string_view text);

  /// The least and greatest values of a type; for floats, the infinities.
  static Scalar lowest(DType type);
  static Scalar highest(DType type);

  DType type() const { return type_; }
  /// The element as it is stored, zero-extended.
  std::uint64_t bits() const { return bits_; }

  double as_double() const;
  /// The value of an integer or boolean; a u64 wraps.
  std::int64_t as_integer() const;

  Scalar cast(DType type) const;
  /// To a type of the same size.
  Scalar bitcast(DType type) const;
  void store(void* address) const;

  /// Equal in type and bits, so a NaN equals itself and 0 differs from -0.
  bool operator==(const Scalar&) const = default;

 private:
  Scalar(DType type, std::uint64_t bits) : type_(type), bits_(bits) {}

  DType type_;
  std::uint64_t bits_;
};

/// The shortest text that reads back as the same value: "3", "0.1", "-inf", "nan", "true".
std::string to_string(const Scalar& scalar);

}  // namespace braze
