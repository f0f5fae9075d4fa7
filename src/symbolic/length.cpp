#include "symbolic/length.h"

#include <algorithm>

namespace braze::sym {
namespace {

bool exhausts(const Expr& expr, int& budget) {
  budget -= 1;
  return budget < 0 ||
         std::ranges::any_of(
             expr.operands(), [&](const Expr& operand) { return exhausts(operand, budget); });
}

}  // namespace

bool is_longer_than(const Expr& expr, int limit) {
  return exhausts(expr, limit);
}

}  // namespace braze::sym
