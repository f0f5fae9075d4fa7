// What becomes of a GEMM's sums. They pass through the first-level cache, a tile at a time, so that
// the kernel has one short loop for the epilogue rather than a copy for each register.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "schedule/formula/placement.h"
#include "schedule/matmul/cpu/rows.h"

namespace braze::schedule::cpu::matmul {

class Epilogue {
 public:
  Epilogue(const Gemm& gemm, Signature& signature);

  const Formula& formula() const { return dense_.table.formula; }

  /// The columns of the result that a panel has.
  Range columns_of(KernelBuilder& builder, const Part& part, const Expr& left) const;

  /// What `finish` will read and write.
  void prefetch(KernelBuilder& builder, const Expr& row, const Range& columns) const;
  /// `sums` is where those of the first column are.
  void finish(KernelBuilder& builder, const Expr& row, const Range& columns,
              const loops::Access& sums) const;

 private:
  struct Form {
    Table table;
    /// The term through which it reads a sum.
    TermId passing;
    Lanes lanes;
    /// The literals that are arguments, with the symbols for their bits.
    std::vector<std::pair<TermId, Expr>> coefficients;
  };

  Form form_of(PartLayout layout, Signature& signature) const;
  void finish(KernelBuilder& builder, const Form& form, const Expr& row, const Range& columns,
              const loops::Access& sums) const;

  const Gemm& gemm_;
  /// Of the result, and of one group.
  Expr width_;
  Expr columns_;
  Form dense_;
  /// For a call in which one of the tensors that it reads is not dense.
  std::optional<Form> strided_;
  Expr is_dense_ = 1;
};

}  // namespace braze::schedule::cpu::matmul
