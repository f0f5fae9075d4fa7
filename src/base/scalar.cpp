#include "base/scalar.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/float_format.h"
#include "base/format.h"

namespace braze {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Rounds once, straight from double: going through f32 would round twice.
std::uint64_t encode(FloatFormat narrow, double value) {
  const std::uint64_t sign = std::signbit(value) ? narrow.sign : 0;
  if (std::isnan(value)) {
    return narrow.nan;
  }
  if (std::isinf(value)) {
    return sign | narrow.overflow;
  }

  // A carry out of the fraction lands in the exponent, which is what rounding up needs.
  const int exponent = std::max(std::ilogb(value), 1 - narrow.bias);
  const auto steps = static_cast<std::uint64_t>(
      std::nearbyint(std::ldexp(std::fabs(value), narrow.fraction_bits - exponent)));
  const auto base = static_cast<std::uint64_t>(exponent + narrow.bias - 1) << narrow.fraction_bits;
  return sign | std::min<std::uint64_t>(base + steps, narrow.overflow);
}

double decode(FloatFormat narrow, std::uint64_t bits) {
  const auto magnitude = static_cast<int>(bits & (narrow.sign - 1));
  if (magnitude > narrow.overflow) {
    return std::numeric_limits<double>::quiet_NaN();
  }

  const int field = std::max(magnitude >> narrow.fraction_bits, 1);
  const int steps = magnitude - ((field - 1) << narrow.fraction_bits);
  const double value = magnitude == narrow.overflow && narrow.has_infinity
                           ? infinity
                           : std::ldexp(steps, field - narrow.bias - narrow.fraction_bits);
  return (bits & narrow.sign) != 0 ? -value : value;
}

/// A double that rounds to the float `type` as the integer itself does. Of the 11 bits that a
/// double may lack, it keeps whether any is set: the nearest could make a tie that was not there.
template <typename Integer>
double before_rounding(DType type, Integer value) {
  const auto nearest = static_cast<double>(value);
  if (type == f64 || std::fabs(nearest) < 0x1p53) {
    return nearest;
  }
  const Integer lost = value & 0x7ff;
  return static_cast<double>((value - lost) | (lost != 0 ? 0x800 : 0));
}

std::uint64_t all_bits(DType type) {
  return ~std::uint64_t{0} >> (64 - 8 * size_of(type));
}

template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

}  // namespace

Scalar Scalar::from_double(DType type, double value) {
  if (type == f64) {
    return {type, std::bit_cast<std::uint64_t>(value)};
  }
  if (type == f32) {
    return {type, std::bit_cast<std::uint32_t>(static_cast<float>(value))};
  }
  if (is_narrow_float(type)) {
    return {type, encode(FloatFormat(type), value)};
  }
  if (type == boolean) {
    return {type, value != 0};
  }

  if (std::isnan(value)) {
    return {type, 0};
  }
  if (value <= lowest(type).as_double()) {
    return lowest(type);
  }
  if (value >= highest(type).as_double()) {
    return highest(type);
  }
  return type == u64 ? Scalar(type, static_cast<std::uint64_t>(value))
                     : from_integer(type, static_cast<std::int64_t>(value));
}

Scalar Scalar::from_integer(DType type, std::int64_t value) {
  if (!is_integer(type)) {
    return from_double(type, before_rounding(type, value));
  }
  return {type, static_cast<std::uint64_t>(value) & all_bits(type)};
}

Scalar Scalar::load(DType type, const void* address) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, address, size_of(type));
  return {type, type == boolean ? bits != 0 : bits};
}

std::optional<Scalar> Scalar::parse(DType type, std::string_view text) {
  if (type == boolean) {
    return text == "true" || text == "false" ? std::optional(Scalar(type, text == "true"))
                                             : std::nullopt;
  }
  if (is_float(type)) {
    const auto number = parse_number<double>(text);
    return number ? std::optional(from_double(type, *number)) : std::nullopt;
  }
  if (type == u64) {
    const auto number = parse_number<std::uint64_t>(text);
    return number ? std::optional(Scalar(type, *number)) : std::nullopt;
  }

  const auto number = parse_number<std::int64_t>(text);
  if (!number || from_integer(type, *number).as_integer() != *number) {
    return std::nullopt;
  }
  return from_integer(type, *number);
}

Scalar Scalar::lowest(DType type) {
  if (is_float(type)) {
    return from_double(type, -infinity);
  }
  return {type, is_signed_integer(type) ? all_bits(type) / 2 + 1 : 0};
}

Scalar Scalar::highest(DType type) {
  if (!is_integer(type)) {
    return from_double(type, infinity);
  }
  return {type, is_signed_integer(type) ? all_bits(type) / 2 : all_bits(type)};
}

double Scalar::as_double() const {
  if (type_ == f64) {
    return std::bit_cast<double>(bits_);
  }
  if (type_ == f32) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits_));
  }
  if (is_narrow_float(type_)) {
    return decode(FloatFormat(type_), bits_);
  }
  return type_ == u64 ? static_cast<double>(bits_) : static_cast<double>(as_integer());
}

std::int64_t Scalar::as_integer() const {
  const auto spare = is_signed_integer(type_) ? 64 - 8 * size_of(type_) : 0;
  return static_cast<std::int64_t>(bits_ << spare) >> spare;
}

Scalar Scalar::cast(DType type) const {
  if (type_ == u64 && is_float(type)) {
    return from_double(type, before_rounding(type, bits_));
  }
  return is_float(type_) ? from_double(type, as_double()) : from_integer(type, as_integer());
}

Scalar Scalar::bitcast(DType type) const {
  return {type, bits_};
}

void Scalar::store(void* address) const {
  std::memcpy(address, &bits_, size_of(type_));
}

std::string to_string(const Scalar& scalar) {
  if (scalar.type() == boolean) {
    return scalar.bits() != 0 ? "true" : "false";
  }
  if (!is_float(scalar.type())) {
    return scalar.type() == u64 ? std::to_string(scalar.bits())
                                : std::to_string(scalar.as_integer());
  }

  // The shortest text of an f32 can, read through a double, round to its neighbour.
  std::string brief = braze::format("{}", static_cast<float>(scalar.as_double()));
  return Scalar::parse(scalar.type(), brief) == scalar ? brief
                                                       : braze::format("{}", scalar.as_double());
}

}  // namespace braze
