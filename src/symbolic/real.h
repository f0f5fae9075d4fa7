// Arithmetic on floats, for sizes that a model computes through them.
//
// A *real* is an expression whose value is the bits of an f64. It means something only to these
// functions. The host evaluates them, and a kernel gets the result as an argument.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/scalar_op.h"
#include "symbolic/expr.h"

namespace braze::sym {

Expr real(double value);
/// Nothing unless it is a constant.
std::optional<double> real_value(const Expr& real);

Expr to_real(const Expr& integer);
/// From the bits of an f32.
Expr widen_bits(const Expr& bits);
/// As a cast does.
Expr to_integer(const Expr& real);
Expr round_to_f32(const Expr& real);

/// What `to_integer` gives, as arithmetic on integers, about which much more can be proved.
struct Exact {
  Expr value;
  /// That the sizes are small enough for no step on the way to round.
  Expr condition;
};

/// Nothing unless the real is made of integers, halvings, and quotients that are rounded at once.
std::optional<Exact> to_exact_integer(const Expr& real);

/// In f64. A comparison gives 0 or 1. Nothing if the operation is not one that sizes can have.
std::optional<Expr> on_reals(ScalarOp op, const std::vector<Expr>& operands);

/// The two integers of the first convergent of its continued fraction that rounds to the same f32.
/// So 0.33333334 is 1/3. A number of 2^31 or more has the denominator 0.
Expr numerator(const Expr& real);
Expr denominator(const Expr& real);

}  // namespace braze::sym
