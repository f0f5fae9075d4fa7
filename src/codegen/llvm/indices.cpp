#include "codegen/llvm/indices.h"

#include <bit>

#include "base/error.h"
#include "codegen/llvm/cast.h"
#include "codegen/llvm/operations.h"

namespace braze::codegen::llvm {

using sym::Expr;
using sym::Kind;

Operand opaque(const Operand& index) {
  return index.builder->define(index.type, "freeze {}", index);
}

void Indices::bind(const Expr& symbol, const Operand& value) {
  symbols_.insert_or_assign(symbol.name(), value);
}

Operand Indices::number(const Expr& expr) {
  parts_.clear();
  return cast(evaluate(expr), i64);
}

Operand Indices::condition(const Expr& expr) {
  parts_.clear();
  return cast(evaluate(expr), boolean);
}

/// Gives a bool for a condition and an i64 for all else.
Operand Indices::evaluate(const Expr& expr) {
  if (const auto found = parts_.find(expr); found != parts_.end()) {
    return found->second;
  }
  return parts_.emplace(expr, compute(expr)).first->second;
}

Operand Indices::compute(const Expr& expr) {
  switch (expr.kind()) {
    case Kind::constant:
      return builder_.index(expr.value());
    case Kind::symbol:
      if (!symbols_.contains(expr.name())) {
        fail_internal("a kernel uses the index {} without defining it", expr);
      }
      return symbols_.at(expr.name());
    case Kind::sum:
      return sum(expr);
    case Kind::product:
      return combine(ScalarOp::mul, i64, expr);
    case Kind::floor_div:
    case Kind::mod:
      return divide(expr);
    case Kind::min:
      return combine(ScalarOp::min, i64, expr);
    case Kind::max:
      return combine(ScalarOp::max, i64, expr);
    case Kind::select: {
      const Operand condition = cast(evaluate(expr.operands()[0]), boolean);
      const Operand then = cast(evaluate(expr.operands()[1]), i64);
      return select(condition, then, cast(evaluate(expr.operands()[2]), i64));
    }
    case Kind::equal:
      return combine(ScalarOp::equal, i64, expr);
    case Kind::not_equal:
      return combine(ScalarOp::not_equal, i64, expr);
    case Kind::less_equal:
      return combine(ScalarOp::less_equal, i64, expr);
    case Kind::all:
      return combine(ScalarOp::bit_and, boolean, expr);
    case Kind::any:
      return combine(ScalarOp::bit_or, boolean, expr);
    case Kind::function:
      fail_argument("only the host can compute {}", expr);
  }
  unreachable();
}

Operand Indices::sum(const Expr& expr) {
  std::optional<Operand> total;
  for (std::size_t term = 0; term < expr.operands().size(); ++term) {
    Operand part = cast(evaluate(expr.operands()[term]), i64);
    if (const std::int64_t coefficient = expr.coefficients()[term]; coefficient != 1) {
      part = part * builder_.index(coefficient);
    }
    total = total ? *total + part : part;
  }

  // Last, so that it can become part of an address.
  return expr.value() == 0 ? *total : *total + builder_.index(expr.value());
}

/// Folds the expression's operands, as values of `type`, from the left.
Operand Indices::combine(ScalarOp op, DType type, const Expr& expr) {
  Operand result = cast(evaluate(expr.operands().front()), type);
  for (const Expr& operand : expr.operands().subspan(1)) {
    result = apply(op, {result, cast(evaluate(operand), type)}, type);
  }
  return result;
}

Operand Indices::divide(const Expr& expr) {
  const bool remainder = expr.kind() == Kind::mod;
  const Expr& dividend = expr.operands()[0];
  const Expr& divisor = expr.operands()[1];
  const Operand a = cast(evaluate(dividend), i64);
  const Operand b = cast(evaluate(divisor), i64);

  const std::int64_t known = divisor.constant().value_or(0);
  if (known > 0 && std::has_single_bit<std::uint64_t>(known)) {
    return remainder ? a & builder_.index(known - 1) : a >> std::countr_zero<std::uint64_t>(known);
  }

  const DType type = dividend.bounds().lower >= 0 && divisor.bounds().lower >= 0 ? u64 : i64;
  const Operand x = reinterpret(a, type);
  const Operand y = reinterpret(b, type);
  const bool plain = type == u64 && divisor.bounds().lower > 0;
  Operand quotient = reinterpret(plain ? x / y : apply(ScalarOp::floor_div, {x, y}, type), i64);
  if (known == 0) {
    // LLVM reduces the strength of no address in a loop where it can trace one to such a division.
    quotient = opaque(quotient);
  }
  return remainder ? a - quotient * b : quotient;
}

}  // namespace braze::codegen::llvm
