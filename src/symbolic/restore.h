#pragma once

#include "symbolic/expr.h"

namespace braze::sym {

/// The operation whose kind(), operands(), coefficients() and value() these were, in this same
/// release. Nothing is simplified.
Expr restore(Kind kind, std::vector<Expr> operands, std::vector<std::int64_t> coefficients,
             std::int64_t value);

}  // namespace braze::sym
