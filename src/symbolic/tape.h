// Expressions flattened for evaluation on every call: a few nanoseconds for each distinct node.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "symbolic/expr.h"

namespace braze::sym {

class Tape {
 public:
  Tape() = default;
  /// `results` may mention only `symbols`.
  Tape(std::span<const Expr> symbols, std::span<const Expr> results);

  /// Takes a value for each symbol and gives one for each result. Overflow is an error.
  void evaluate(std::span<const std::int64_t> values, std::span<std::int64_t> results) const;

  std::size_t result_count() const { return results_.size(); }

 private:
  struct Step {
    Kind kind;
    std::uint32_t a;
    std::uint32_t b;
    std::uint32_t c;
    std::uint32_t result;
  };
  class Recorder;

  std::size_t symbol_count_ = 0;
  /// The slots, with the constants in place. The symbols come first.
  std::vector<std::int64_t> initial_;
  std::vector<Step> steps_;
  std::vector<std::uint32_t> results_;
};

/// The value of one expression, where speed does not matter. An unbound symbol is an error.
std::int64_t evaluate(const Expr& expr, const Substitution& values);

}  // namespace braze::sym
