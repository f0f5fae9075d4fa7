// The table behind Kind::function, for this layer alone. Such a node's value() is a position in it.
#pragma once

#include <span>
#include <string_view>

#include "symbolic/expr.h"

namespace braze::sym {

struct Function {
  enum class Result : std::uint8_t {
    any,
    /// Not negative unless an operand is. A real's bits have its sign.
    keeps_sign,
    non_negative,
    condition,
  };

  std::string_view name;
  std::size_t arity;
  Result result;
  /// One of one operand is given it twice.
  std::int64_t (*evaluate)(std::int64_t, std::int64_t);
};

std::span<const Function> functions();
/// Null if there is none of that name.
const Function* find_function(std::string_view name);

Expr call(const Function& function, std::span<const Expr> operands);

}  // namespace braze::sym
