// The inside of an Expr, for this layer alone.
#pragma once

#include "symbolic/expr.h"

namespace braze::sym {

struct Node {
  Kind kind;
  std::int64_t value = 0;
  std::string name;
  std::vector<Expr> operands;
  std::vector<std::int64_t> coefficients;

  Interval bounds;
  std::int64_t divisor = 1;
  Fingerprint fingerprint{};
};

/// The node as it stands: the caller has put it in canonical form.
Expr make_node(Kind kind, std::vector<Expr> operands, std::vector<std::int64_t> coefficients = {},
               std::int64_t value = 0);

/// The order of operands in canonical form: constants, symbols by name, and then the rest.
bool precedes(const Expr& a, const Expr& b);

/// What follows for an operation from what is known of its operands.
Interval derive_bounds(const Expr& expr, const std::function<Interval(const Expr&)>& of_operand);
std::int64_t derive_divisor(const Expr& expr,
                            const std::function<std::int64_t(const Expr&)>& of_operand);

/// Each operand, rewritten.
template <typename Rewrite>
std::vector<Expr> map_operands(const Expr& expr, Rewrite rewrite) {
  std::vector<Expr> operands;
  operands.reserve(expr.operands().size());
  for (const Expr& operand : expr.operands()) {
    operands.push_back(rewrite(operand));
  }
  return operands;
}

[[noreturn]] void fail_overflow(std::int64_t a, char operation, std::int64_t b);

inline std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) {
    fail_overflow(a, '+', b);
  }
  return sum;
}

inline std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    fail_overflow(a, '*', b);
  }
  return product;
}

/// The greatest common divisor, or a divisor of it where that would be 2^63.
std::int64_t common_divisor(std::int64_t a, std::int64_t b);

}  // namespace braze::sym
