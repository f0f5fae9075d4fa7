// Weights in the order in which tiles read them: [matrix, panel, segment, step, column, depth],
// where a step is the `depth` elements that one instruction takes. Constants are packed once, when
// a plan is loaded, and other weights a slice at a time, as a kernel comes to them.
#pragma once

#include "schedule/families.h"
#include "schedule/matmul/cpu/rows.h"

namespace braze::schedule::cpu::matmul {

struct Panel {
  Expr matrix;
  /// Its first column.
  Expr left;
  /// Among those of all the matrices.
  Expr number;
};

class Packer {
 public:
  Packer(const WeightLayout& layout, const TileShape& tile, int depth, Signature& signature);

  /// Of a segment, filled up to whole steps.
  const Expr& length() const { return padded_length_; }

  /// Packs a stretch of a segment, which starts at a multiple of the lanes' steps. Zeros fill up
  /// its last step, and the columns past the last hold anything.
  void pack(KernelBuilder& builder, const Panel& panel, const Expr& segment, const Range& stretch,
            const loops::Access& to) const;

  /// A kernel whose blocks share the panels out.
  Kernels for_each_panel(const std::string& name,
                         const std::function<void(KernelBuilder&, const Panel&)>& body) const;

 private:
  void transpose(KernelBuilder& builder, const Expr& from, const Expr& left, const Range& stretch,
                 const loops::Access& to) const;
  void interleave(KernelBuilder& builder, const Expr& from, const Expr& left, const Range& stretch,
                  const loops::Access& to) const;

  const WeightLayout& given_;
  /// The same, with arguments for its sizes.
  WeightLayout layout_;
  TileShape tile_;
  int depth_;
  Signature& signature_;
  Expr padded_length_;
};

/// As a kernel that packs them sees them: in its second buffer, after its result.
WeightLayout for_packing(WeightLayout layout);

Packing packing_of(const WeightLayout& layout, DType type, const TileShape& tile, int depth);

}  // namespace braze::schedule::cpu::matmul
