#pragma once

#include <string>
#include <vector>

#include "symbolic/expr.h"

namespace braze::sym {

/// A condition on a call's sizes, and the error for a call that breaks it.
struct Requirement {
  Expr condition;
  /// Each "{}" in it stands for the next of `shapes`, with the call's values: "[3, 4]".
  std::string message;
  std::vector<std::vector<Expr>> shapes;
};

/// The message, with `values` put into its shapes. Symbols without a value keep their names.
std::string explain(const Requirement& requirement, const Substitution& values = {});

}  // namespace braze::sym
