// Matmuls and convolutions, read as one thing.
#pragma once

#include "schedule/formula/anchored.h"

namespace braze::schedule {

/// Which matrix of the batch. The other two indices are a table's row_index() and column_index().
inline Expr batch_index() {
  return sym::symbol("$batch");
}

/// An anchor as [batch, m, k] by [batch, k, n].
struct AsMatmul {
  /// An element of one of the anchor's own operands, whose columns are neighbours in memory.
  struct Operand {
    /// If not, its rows run along k.
    bool runs_along_k;
    /// Among the operand's elements.
    Expr position;
    /// Where it does not hold, the element is 0. Only an operand with no formula may have it.
    Expr exists = 1;
  };

  std::string name;
  Expr batch;
  Expr m;
  Expr n;
  Expr k;

  Operand a;
  Operand b;
  /// Where a sum lies among the elements of the anchor's result.
  Expr result_position;
  /// As in Formula.
  std::vector<Expr> spans;
};

/// Nothing for other anchors.
std::optional<AsMatmul> as_matmul(const Anchor& anchor);

}  // namespace braze::schedule
