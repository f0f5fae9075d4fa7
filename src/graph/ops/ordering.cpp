// Sorts, and what else depends on the order along an axis.
#include "base/error.h"
#include "graph/ops/define.h"
#include "graph/shape.h"

namespace braze::graph {
namespace {

Value argsort(Value x, int axis, bool descending, const std::optional<sym::Expr>& count) {
  axis = checked_axis("sort", axis, x.rank());
  return x.builder().sort(x, {axis, descending}, count.value_or(x.size(axis)));
}

Value sort(Value x, int axis, bool descending, const std::optional<sym::Expr>& count) {
  return x.builder().gather_elements(x, argsort(x, axis, descending, count), axis);
}

}  // namespace

Ops ordering_ops() {
  const std::vector<Parameter> parameters = {
      "x", {"axis", -1}, {"descending", false}, {"count", std::nullopt}};
  return {
      define("argsort", parameters, argsort),
      define("sort", parameters, sort),
      define("suppress", {"conflicts", {"limit", std::nullopt}},
             [](Value conflicts, const std::optional<sym::Expr>& limit) {
               return conflicts.builder().suppress(conflicts, limit.value_or(conflicts.size(-1)));
             }),
  };
}

}  // namespace braze::graph
