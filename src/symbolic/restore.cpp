#include "symbolic/restore.h"

#include "base/error.h"
#include "symbolic/functions.h"
#include "symbolic/node.h"

namespace braze::sym {

Expr restore(Kind kind, std::vector<Expr> operands, std::vector<std::int64_t> coefficients,
             std::int64_t value) {
  const std::size_t fewest = kind == Kind::sum || kind == Kind::function ? 1
                             : kind == Kind::select                      ? 3
                                                                         : 2;
  const bool is_known = kind == Kind::function ? value >= 0 && value < std::ssize(functions())
                                               : kind > Kind::symbol && kind <= Kind::any;
  if (!is_known || operands.size() < fewest ||
      coefficients.size() != (kind == Kind::sum ? operands.size() : 0)) {
    fail_argument("a stored size makes no sense");
  }
  return make_node(kind, std::move(operands), std::move(coefficients), value);
}

}  // namespace braze::sym
