// What each operation on single elements means.

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "reference/reference.h"

namespace braze::reference {
namespace {

template <typename Number>
bool compare(ScalarOp op, Number a, Number b) {
  return op == ScalarOp::equal       ? a == b
         : op == ScalarOp::not_equal ? a != b
         : op == ScalarOp::less      ? a < b
                                     : a <= b;
}

double apply_to_reals(ScalarOp op, double a, double b) {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  switch (op) {
    case ScalarOp::neg:
      return -a;
    case ScalarOp::abs:
      return std::fabs(a);
    case ScalarOp::floor:
      return std::floor(a);
    case ScalarOp::ceil:
      return std::ceil(a);
    case ScalarOp::trunc:
      return std::trunc(a);
    case ScalarOp::round:
      return std::nearbyint(a);
    case ScalarOp::sqrt:
      return std::sqrt(a);
    case ScalarOp::rsqrt:
      return 1 / std::sqrt(a);
    case ScalarOp::exp:
      return std::exp(a);
    case ScalarOp::exp2:
      return std::exp2(a);
    case ScalarOp::expm1:
      return std::expm1(a);
    case ScalarOp::log:
      return std::log(a);
    case ScalarOp::log2:
      return std::log2(a);
    case ScalarOp::log10:
      return std::log10(a);
    case ScalarOp::log1p:
      return std::log1p(a);
    case ScalarOp::sin:
      return std::sin(a);
    case ScalarOp::cos:
      return std::cos(a);
    case ScalarOp::tanh:
      return std::tanh(a);
    case ScalarOp::erf:
      return std::erf(a);
    case ScalarOp::sigmoid:
      return a < 0 ? std::exp(a) / (1 + std::exp(a)) : 1 / (1 + std::exp(-a));
    case ScalarOp::add:
      return a + b;
    case ScalarOp::sub:
      return a - b;
    case ScalarOp::mul:
      return a * b;
    case ScalarOp::div:
      return a / b;
    case ScalarOp::trunc_mod:
      return std::fmod(a, b);
    case ScalarOp::pow:
      return std::pow(a, b);
    case ScalarOp::atan2:
      return std::atan2(a, b);
    case ScalarOp::max:
      return std::isunordered(a, b) ? nan : std::max(a, b);
    case ScalarOp::min:
      return std::isunordered(a, b) ? nan : std::min(a, b);
    default:
      fail_internal("{} is not defined on floats", op);
  }
}

/// Wide enough for any i64 or u64, and for their quotients.
__extension__ using Wide = __int128;

Wide widened(Element x, DType type) {
  return type == u64 ? Wide{static_cast<std::uint64_t>(x.integer())} : Wide{x.integer()};
}

Wide divide(ScalarOp op, Wide a, Wide b) {
  if (b == 0) {
    return 0;
  }
  const bool rounds_down = op == ScalarOp::floor_div || op == ScalarOp::floor_mod;
  const Wide quotient = a / b - (rounds_down && a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  return op == ScalarOp::floor_div || op == ScalarOp::trunc_div ? quotient : a - quotient * b;
}

Wide power(Wide base, Wide exponent) {
  if (exponent < 0 && base != 1 && base != -1) {
    return 0;
  }
  std::uint64_t result = 1;
  auto square = static_cast<std::uint64_t>(base);
  for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits /= 2, square *= square) {
    result *= bits % 2 == 1 ? square : 1;
  }
  return result;
}

/// The result is right in its low 64 bits.
Wide apply_to_integers(ScalarOp op, DType type, Wide a, Wide b) {
  const bool shifts_all_out = b < 0 || b >= 8 * static_cast<int>(size_of(type));
  switch (op) {
    case ScalarOp::neg:
      return -a;
    case ScalarOp::abs:
      return a < 0 ? -a : a;
    case ScalarOp::bit_not:
      return type == boolean ? 1 - a : ~a;
    case ScalarOp::add:
      return a + b;
    case ScalarOp::sub:
      return a - b;
    case ScalarOp::mul:
      return static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
    case ScalarOp::floor_div:
    case ScalarOp::trunc_div:
    case ScalarOp::floor_mod:
    case ScalarOp::trunc_mod:
      return divide(op, a, b);
    case ScalarOp::pow:
      return power(a, b);
    case ScalarOp::max:
      return std::max(a, b);
    case ScalarOp::min:
      return std::min(a, b);
    case ScalarOp::bit_and:
      return a & b;
    case ScalarOp::bit_or:
      return a | b;
    case ScalarOp::bit_xor:
      return a ^ b;
    case ScalarOp::shift_left:
      return shifts_all_out ? 0 : a << b;
    case ScalarOp::shift_right:
      return a >> (shifts_all_out ? 64 : b);
    default:
      fail_internal("{} is not defined on integers", op);
  }
}

}  // namespace

Element apply(ScalarOp op, DType type, std::span<const Element> operands) {
  const Element a = operands.front();
  const Element b = operands.back();
  if (op == ScalarOp::select) {
    return a.integer() != 0 ? operands[1] : b;
  }
  if (info(op).rule == TypeRule::comparison) {
    return Element::from_integer(is_float(type) ? compare(op, a.real(), b.real())
                                                : compare(op, widened(a, type), widened(b, type)));
  }
  if (op == ScalarOp::fma) {
    return Element::from_real(std::fma(a.real(), operands[1].real(), b.real()));
  }
  if (is_float(type)) {
    return Element::from_real(apply_to_reals(op, a.real(), b.real()));
  }

  const Wide result = apply_to_integers(op, type, widened(a, type), widened(b, type));
  return Element::from_scalar(Scalar::from_integer(type, static_cast<std::int64_t>(result)));
}

Element cast(Element x, DType from, DType to) {
  return Element::from_scalar(x.to_scalar(is_float(from) ? f64 : from).cast(to));
}

Element convert(ScalarOp op, Element x, DType from, DType to) {
  return op == ScalarOp::cast ? cast(x, from, to)
                              : Element::from_scalar(x.to_scalar(from).bitcast(to));
}

Scalar apply(ScalarOp op, std::span<const Scalar> operands, DType result_type) {
  if (converts(op)) {
    return op == ScalarOp::cast ? operands[0].cast(result_type) : operands[0].bitcast(result_type);
  }

  std::vector<Element> elements;
  for (const Scalar operand : operands) {
    elements.push_back(Element::from_scalar(operand));
  }
  return reference::apply(op, operands.back().type(), elements).to_scalar(result_type);
}

}  // namespace braze::reference
