// Loads and stores that may leave out some or all of their lanes.
#pragma once

#include <optional>
#include <string>

#include "codegen/llvm/builder.h"

namespace braze::codegen::llvm {

/// A loops::Access with its indices computed. What is absent puts no limit on it.
struct Reference {
  std::string pointer;
  std::optional<Operand> condition;
  std::optional<Operand> count;
  /// Whole vectors that are stored here need not stay in the cache.
  bool uncached = false;
  /// Of a load.
  std::optional<Operand> skip = std::nullopt;
};

/// The type that holds an element in memory.
constexpr DType stored_type(DType element) {
  return element == boolean ? u8 : element;
}

Operand load(Builder& builder, Type type, const Reference& source);
void store(const Operand& value, const Reference& destination);

/// Other threads may not see uncached stores before this.
void finish_uncached_stores(Builder& builder);

void prefetch(Builder& builder, const std::string& pointer);

}  // namespace braze::codegen::llvm
