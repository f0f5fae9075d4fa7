// Reads the boolean terms of a score formula as conditions on indices.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "schedule/formula/attention.h"

namespace braze::schedule::attention {

/// Whether a term, or any that it is computed from, passes the test.
bool involves(const Formula& formula, TermId id, const std::function<bool(const Term&)>& test);
bool varies_with(const Formula& formula, TermId id, const Expr& index);
bool depends_on_products(const Formula& formula, TermId id);

/// An integer in memory that is the same for all of a batch, such as its count of keys. Its symbol
/// has it clamped to [-bound, bound], which changes no comparison.
struct Length {
  Expr symbol;
  TermId term;
  Expr bound;
};

class Conditions {
 public:
  /// The formula may grow.
  Conditions(const Formula& formula, const graph::AttentionLayout& layout)
      : formula_(formula), layout_(layout) {}

  /// An integer or a boolean as an expression in positions, sizes and lengths.
  std::optional<Expr> expression_of(TermId id);
  /// Whether such an expression has an integer from memory, outside any comparison.
  bool is_unbounded(const Expr& expr) const;

  /// No part of the expression is further from 0, within the tiles that cover the scores.
  Expr magnitude_of(const Expr& expr) const;

  const std::vector<Length>& lengths() const { return lengths_; }

 private:
  std::optional<Expr> translate(TermId id);
  std::optional<Expr> apply(ScalarOp op, const std::vector<Expr>& operands, DType type);
  std::optional<Expr> compare(ScalarOp op, const Expr& difference);

  const Formula& formula_;
  const graph::AttentionLayout& layout_;
  std::unordered_map<TermId, std::optional<Expr>> known_;
  /// The symbols of the integers that no comparison has bounded yet, and their terms.
  std::unordered_map<Expr, TermId> unbounded_;
  std::vector<Length> lengths_;
};

}  // namespace braze::schedule::attention
