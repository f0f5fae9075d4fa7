// What the CPU's and the GPU's kernels for attention share: the formula's masks and sites, and the
// arithmetic of an online softmax.
#pragma once

#include <cfloat>

#include "base/dtype.h"
#include "loops/opaque.h"
#include "schedule/attention/scores.h"
#include "schedule/lower/site.h"
#include "schedule/variant.h"

namespace braze::schedule::attention {

using graph::HeadMatrix;

/// A row max starts here, rather than at -inf, so that it can always be subtracted.
inline constexpr double lowest_row_max = -FLT_MAX;
/// exp() of less is 0 in f32.
inline constexpr double least_exponent = -104;

struct Problem {
  Problem(const AttentionGroup& group, const device::Target& target);

  /// With no body and no launch. It takes the group's buffers, the tables, and then `scratch`.
  loops::Kernel kernel(const std::string& name, const std::vector<DType>& scratch = {}) const;
  int first_scratch() const { return static_cast<int>(scores.table.formula.buffers.size()); }
  /// Of a matrix's widest access.
  int vector_lanes() const { return target.vector_bytes / static_cast<int>(size_of(type)); }
  /// Puts the tables of diagonals, and the kernels that fill them, before the others.
  Kernels with_tables(Kernels kernels) const;

  graph::AttentionLayout layout;
  device::Target target;
  /// Of the matrices.
  DType type;
  Scores scores;
  /// So many heads in a row have the same columns, and their rows may share a tile.
  std::int64_t sharing_heads = 0;
};

/// The scores of one batch. It reads the batch's lengths where it is made.
class BatchScores {
 public:
  BatchScores(Scope& scope, const Problem& problem, const Expr& batch);

  /// The row must exist.
  Site row(const Expr& head, const Expr& row) const;
  /// For the rows from `first` to `last`. The range is within the columns.
  ColumnRange possible(const Expr& first, const Expr& last) const;
  ColumnRange certain(const Expr& first, const Expr& last) const;
  /// The same, going by the survey's range alone.
  Visibility surveyed_range(const Expr& first, const Expr& last) const;

 private:
  ColumnRange named(const ColumnRange& range) const;

  Scope& scope_;
  const Problem& problem_;
  sym::Substitution indices_;
};

inline Value number(KernelBuilder& builder, double value, int lanes = 1) {
  return builder.literal(Scalar::from_double(f32, value), lanes);
}

/// A row's softmax over some of its columns: their highest score, and the sum of exp(score - that).
struct RowState {
  Value row_max;
  Value total;
};

/// Turns a row's weighted sums of values into its results.
class Normalizer {
 public:
  Normalizer(KernelBuilder& builder, const Problem& problem, Site& row, RowState state);

  Value operator()(Value sums) const;

 private:
  KernelBuilder& builder_;
  Value factor_;
  /// Where the sums may be NaN.
  std::optional<Value> is_zero_;
};

/// If the problem has those results. `row` counts through all batches and heads.
void store_statistics(KernelBuilder& builder, const Problem& problem, const Expr& row,
                      const Expr& condition, RowState state);

std::vector<Variant> cpu_variants(const std::shared_ptr<const Problem>& problem);
std::vector<Variant> gpu_variants(const std::shared_ptr<const Problem>& problem);

}  // namespace braze::schedule::attention
