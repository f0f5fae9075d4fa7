// The right operand of a GEMM, and the innermost loop, which multiplies a tile's rows by it.
#pragma once

#include "schedule/matmul/cpu/packing.h"
#include "schedule/matmul/cpu/registers.h"

namespace braze::schedule::cpu::matmul {

/// The part of a panel that all of a block's tiles multiply before any goes on.
struct Slice {
  const Part& part;
  Panel panel;
  Range segments;
  /// Within each of those.
  Range stretch;

  Expr length() const { return stretch.end - stretch.begin; }
};

struct Tile {
  /// In the block. Those past its end repeat its last.
  std::vector<Expr> rows;
  loops::BufferId buffer;
  std::vector<Expr> starts;
  /// It is this one of so many in the block.
  Expr number;
  Expr count;
};

class Weights {
 public:
  virtual ~Weights() = default;

  /// It comes before the slice's tiles.
  virtual void fetch(KernelBuilder& /*builder*/, const Slice& /*slice*/) {}
  virtual void multiply(KernelBuilder& builder, const Slice& slice, const Tile& tile,
                        const RegisterTile& sums) const = 0;
};

/// Weights that are not quantised, packed or not.
std::unique_ptr<Weights> plain_weights(const Gemm& gemm, const Blocking& blocking,
                                       Signature& signature);

/// Writes the slice's stretch of one segment, in the order of packed weights.
using FillPanel =
    std::function<void(KernelBuilder&, const Slice&, const Segment&, const loops::Access& to)>;

/// Weights that each block makes a slice of, on its stack, before it multiplies by that.
std::unique_ptr<Weights> local_weights(const Gemm& gemm, const Blocking& blocking, DType type,
                                       FillPanel fill);

/// Prefetches in the course of a loop over packed weights.
class Lookahead {
 public:
  /// The loop reads `length` elements of each column from `first` on. Its slice has `distance`
  /// elements in all, and the buffer `total`.
  Lookahead(KernelBuilder& builder, const Gemm& gemm, const Tile& tile, const loops::Access& first,
            const Expr& length, const Expr& distance, const Expr& total);

  /// For the step that starts so far along the columns.
  void prefetch(KernelBuilder& builder, const Expr& along) const;

 private:
  loops::BufferId buffer_;
  Expr start_;
  /// From one element of a column to the next, and from one prefetch of a step to the next.
  Expr pace_;
  Expr gap_;
  int count_;
};

}  // namespace braze::schedule::cpu::matmul
