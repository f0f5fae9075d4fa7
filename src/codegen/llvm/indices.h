// Index expressions, computed in i64.
#pragma once

#include <string>
#include <unordered_map>

#include "codegen/llvm/builder.h"

namespace braze::codegen::llvm {

/// The same number, of whose making LLVM's analyses of loops know nothing.
Operand opaque(const Operand& index);

class Indices {
 public:
  explicit Indices(Builder& builder) : builder_(builder) {}

  void bind(const sym::Expr& symbol, const Operand& value);

  Operand number(const sym::Expr& expr);
  /// Whether the expression is not 0, as a bool.
  Operand condition(const sym::Expr& expr);

 private:
  Operand evaluate(const sym::Expr& expr);
  Operand compute(const sym::Expr& expr);
  Operand sum(const sym::Expr& expr);
  Operand combine(ScalarOp op, DType type, const sym::Expr& expr);
  Operand divide(const sym::Expr& expr);

  Builder& builder_;
  std::unordered_map<std::string, Operand> symbols_;
  /// The parts of the expression in hand, which may share them. LLVM finds all other repeats.
  std::unordered_map<sym::Expr, Operand> parts_;
};

}  // namespace braze::codegen::llvm
