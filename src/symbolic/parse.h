#pragma once

#include <functional>
#include <string>

#include "base/lexer.h"
#include "symbolic/expr.h"

namespace braze::sym {

/// Reads one expression as to_string writes it, and stops at the first token that cannot go on with
/// it. `lookup` gives the symbol of a name, or nothing if none is declared.
Expr parse_expr(Lexer& lexer, const std::function<std::optional<Expr>(const std::string&)>& lookup);

}  // namespace braze::sym
