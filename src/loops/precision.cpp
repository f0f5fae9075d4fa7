#include "loops/precision.h"

#include <algorithm>
#include <cmath>

#include "loops/slice.h"
#include "loops/walk.h"

namespace braze::loops {
namespace {

/// The values that are 0 or infinite. A small relative error never crosses one of them.
std::unordered_set<int> fixed_points(const Kernel& kernel) {
  std::unordered_set<int> ids;
  for_each_statement(kernel.body, [&](const Statement& statement) {
    const Literal* literal = as<Literal>(statement);
    const Pack* pack = as<Pack>(statement);
    if ((literal && (literal->value.as_double() == 0 || std::isinf(literal->value.as_double()))) ||
        (pack && pack->lanes.size() == 1 && ids.contains(pack->lanes[0].id))) {
      ids.insert(as<Let>(statement)->value.id);
    }
  });
  return ids;
}

/// Whether a small relative error in an operand can make a large one in the result.
bool magnifies(const Apply& apply, DType result, const std::unordered_set<int>& fixed) {
  if (!is_float(apply.operands[0].type.element)) {
    return false;
  }
  if (info(apply.op).rule == TypeRule::comparison) {
    return std::ranges::none_of(apply.operands, [&](auto& x) { return fixed.contains(x.id); });
  }

  using enum ScalarOp;
  const ScalarOp op = apply.op;
  return (op == cast && is_integer(result)) || op == floor || op == ceil || op == trunc ||
         op == round || op == trunc_mod || op == sin || op == cos;
}

}  // namespace

std::unordered_set<int> approximable_values(const Kernel& kernel) {
  if (!kernel.narrow_results) {
    return {};
  }

  const std::unordered_set<int> fixed = fixed_points(kernel);
  const auto exact = backward_slice(kernel, [&](const Statement& statement) {
    const Apply* apply = as<Apply>(statement);
    return apply != nullptr && magnifies(*apply, as<Let>(statement)->value.type.element, fixed);
  });

  std::unordered_set<int> ids;
  for_each_statement(kernel.body, [&](const Statement& statement) {
    const Apply* apply = as<Apply>(statement);
    if (apply != nullptr && info(apply->op).costly && !exact.contains(&statement) &&
        as<Let>(statement)->value.type.element == f32) {
      ids.insert(as<Let>(statement)->value.id);
    }
  });
  return ids;
}

}  // namespace braze::loops
