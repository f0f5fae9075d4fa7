// One thread's weights for one run along k: loading them, and multiplying by them later.
#pragma once

#include <span>
#include <vector>

#include "schedule/gemv/gemv.h"

namespace braze::schedule {

class WeightRun {
 public:
  /// For so many columns from this one on. What lies outside the matrix is 0.
  WeightRun(KernelBuilder& builder, const Gemv& gemv, const Expr& column, int columns,
            const Expr& run);

  /// Each row has its elements of the run, and its sums, which have a lane for each column.
  void accumulate(std::span<const std::vector<Value>> rows, std::span<Value> sums) const;

 private:
  /// For each position in the run, its weights before any scale, with a lane for each column.
  std::vector<Value> plain() const;
  std::vector<Value> decoded(const Quantized& format) const;
  Value across(std::span<const Value> vectors, int lane) const;
  Value number(double value) const;
  Value widened(std::span<const Value> scalars) const;

  KernelBuilder& builder_;
  const Gemv& gemv_;
  /// One for each column, or a single vector across them.
  std::vector<Value> vectors_;
  std::vector<Value> scales_;
  std::vector<Value> zeros_;
};

}  // namespace braze::schedule
