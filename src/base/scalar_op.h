// The operations on single elements. Graphs, the reference and kernels all share this table.
//
// Integers wrap. Integer division and remainder by zero give 0, and never trap. max and min pass
// NaN on. A cast from float to integer truncates and saturates, with NaN giving 0; a cast to bool
// is `!= 0`. A shift by a negative count, or by the width or more, shifts every bit out. A
// negative power of an integer is 0, except of 1 and -1. Each operation on floats rounds its own
// result; only fma, which is a * b + c, may leave its product unrounded. A cast to f8e4m3, which
// has no infinities, saturates.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/scalar.h"

namespace braze {

/// Which types an operation takes, and what it gives. Its operands are all of one type.
enum class TypeRule : std::uint8_t {
  any,         ///< T -> T
  number,      ///< T -> T, for integers and floats
  floating,    ///< T -> T, for floats
  integer,     ///< T -> T, for integers
  bits,        ///< T -> T, for integers and bool
  comparison,  ///< T -> bool
  selection,   ///< (bool, T, T) -> T
  conversion,  ///< T -> any other type
};

// X(name, arity, type rule, whether it is too costly to compute again and again)
#define BRAZE_SCALAR_OPS(X)                                                      \
  X(cast, 1, conversion, false)                                                  \
  X(neg, 1, number, false)                                                       \
  X(abs, 1, number, false)                                                       \
  X(bit_not, 1, bits, false) /* for bool, logical not */                         \
  X(floor, 1, floating, false)                                                   \
  X(ceil, 1, floating, false)                                                    \
  X(trunc, 1, floating, false)                                                   \
  X(round, 1, floating, false) /* halves go to even */                           \
  X(sqrt, 1, floating, true)                                                     \
  X(rsqrt, 1, floating, true)                                                    \
  X(exp, 1, floating, true)                                                      \
  X(exp2, 1, floating, true)                                                     \
  X(expm1, 1, floating, true)                                                    \
  X(log, 1, floating, true)                                                      \
  X(log2, 1, floating, true)                                                     \
  X(log10, 1, floating, true)                                                    \
  X(log1p, 1, floating, true)                                                    \
  X(sin, 1, floating, true)                                                      \
  X(cos, 1, floating, true)                                                      \
  X(tanh, 1, floating, true)                                                     \
  X(erf, 1, floating, true)                                                      \
  X(sigmoid, 1, floating, true)                                                  \
  X(add, 2, number, false)                                                       \
  X(sub, 2, number, false)                                                       \
  X(mul, 2, number, false)                                                       \
  X(div, 2, floating, true)                                                      \
  X(floor_div, 2, integer, true)                                                 \
  X(trunc_div, 2, integer, true)                                                 \
  X(floor_mod, 2, integer, true) /* has the divisor's sign */                    \
  X(trunc_mod, 2, number, true)  /* has the dividend's sign; for floats, fmod */ \
  X(pow, 2, number, true)                                                        \
  X(atan2, 2, floating, true)                                                    \
  X(max, 2, any, false)                                                          \
  X(min, 2, any, false)                                                          \
  X(bit_and, 2, bits, false)                                                     \
  X(bit_or, 2, bits, false)                                                      \
  X(bit_xor, 2, bits, false)                                                     \
  X(shift_left, 2, integer, false)                                               \
  X(shift_right, 2, integer, false) /* keeps the sign of a signed type */        \
  X(equal, 2, comparison, false)                                                 \
  X(not_equal, 2, comparison, false) /* the only one that is true of NaN */      \
  X(less, 2, comparison, false)                                                  \
  X(less_equal, 2, comparison, false)                                            \
  X(fma, 3, floating, false)                                                     \
  X(select, 3, selection, false)                                                 \
  X(bitcast, 1, conversion, false) /* between types of one size, but bool */

enum class ScalarOp : std::uint8_t {
#define BRAZE_ENUMERATOR(name, arity, rule, costly) name,
  BRAZE_SCALAR_OPS(BRAZE_ENUMERATOR)
#undef BRAZE_ENUMERATOR
};

struct ScalarOpInfo {
  ScalarOp op;
  std::string_view name;
  int arity;
  TypeRule rule;
  bool costly;
};

inline constexpr std::array scalar_ops = {
#define BRAZE_ROW(name, arity, rule, costly) \
  ScalarOpInfo{ScalarOp::name, #name, arity, TypeRule::rule, costly},
    BRAZE_SCALAR_OPS(BRAZE_ROW)
#undef BRAZE_ROW
};

constexpr const ScalarOpInfo& info(ScalarOp op) {
  return scalar_ops[static_cast<std::size_t>(op)];
}

std::string to_string(ScalarOp op);
std::optional<ScalarOp> parse_scalar_op(std::string_view name);

/// Whether its result has a type of its own, which the operation alone does not tell.
constexpr bool converts(ScalarOp op) {
  return info(op).rule == TypeRule::conversion;
}

/// Whether the operation is defined on operands of this type.
bool accepts(ScalarOp op, DType type);

/// Whether the operation's result is one of its operands, or that with another sign.
bool only_chooses(ScalarOp op);

/// The value that leaves others unchanged under add, mul, max or min: where a reduction starts.
Scalar identity_of(ScalarOp op, DType type);

}  // namespace braze
