#include "symbolic/restore.h"

#include "base/error.h"
#include "symbolic/node.h"

namespace braze::sym {

Expr restore(Kind kind, std::vector<Expr> operands, std::vector<std::int64_t> coefficients,
             std::int64_t value) {
  const std::size_t fewest = kind == Kind::sum ? 1 : kind == Kind::select ? 3 : 2;
  if (kind <= Kind::symbol || kind > Kind::any || operands.size() < fewest ||
      coefficients.size() != (kind == Kind::sum ? operands.size() : 0)) {
    fail_argument("a stored size makes no sense");
  }
  return make_node(kind, std::move(operands), std::move(coefficients), value);
}

}  // namespace braze::sym
