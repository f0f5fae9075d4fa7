// Integer terms that are arithmetic on the formula's own indices and sizes, as expressions.
//
// A gather through one is then a plain read, whose lanes a schedule can reason about, and a
// division becomes a multiplication.
#pragma once

#include <optional>
#include <unordered_map>

#include "schedule/formula/formula.h"

namespace braze::schedule {

/// The most that one expression is made of: twice what an axis of a resize or a reflection takes.
inline constexpr int max_index_operations = 32;

/// Whether expressions have the operation.
bool is_exact_on_indices(ScalarOp op);

class ExactIndices {
 public:
  struct Exact {
    Expr value;
    /// Neither it nor a part of it is further from 0 than this, which mentions only sizes.
    Expr span;
    /// Of the terms that it took, counted as a tree.
    int operations = 0;
  };

  explicit ExactIndices(const Formula& formula) : formula_(formula) {}

  /// Of an Index term.
  void add(TermId id, const Exact& exact) { known_.try_emplace(id, exact); }
  /// Nothing if the term depends on data, or could grow far beyond the sizes.
  std::optional<Exact> of(TermId id);

 private:
  std::optional<Exact> derive(const Term& term);

  const Formula& formula_;
  std::unordered_map<TermId, std::optional<Exact>> known_;
};

}  // namespace braze::schedule
