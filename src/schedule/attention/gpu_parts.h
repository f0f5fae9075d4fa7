// Tensor cores serve f32 by taking each number as a sum of three bf16 *parts*, which have its range
// and its 24 bits. Of the nine products of parts, the three smallest are below its rounding error.
//
// An infinity's smaller parts are NaN, so a row that meets one is done again from the f32 matrices.
#pragma once

#include "schedule/attention/gpu_tiling.h"

namespace braze::schedule::attention {

inline constexpr int parts_of_f32 = 3;
inline constexpr DType part_type = bf16;

/// The largest first. A single part is a cast.
std::vector<Value> parts_of(KernelBuilder& builder, Value whole, int count, DType type);

/// The parts of a tile of f32, as new tiles of that layout. A barrier must follow.
std::vector<loops::BufferId> split_tile(KernelBuilder& builder, loops::BufferId whole,
                                        const loops::TileLayout& layout);

/// Whether threads split their own queries, whose parts then fit in their registers.
bool splits_queries_in_registers(const Problem& problem);

/// The parts of a softmax's other matrices, which a kernel of their own writes to one scratch
/// buffer.
class Parts {
 public:
  enum Operand : std::uint8_t { queries, keys, values };

  Parts(const Problem& problem, int buffer);

  Kernels::Scratch scratch() const { return {part_type, parts_of_f32 * size_}; }
  HeadMatrix matrix(Operand operand, int part) const;
  /// It takes these scratch buffers, of which its own is the last.
  loops::Kernel kernel(const Tiling& tiling, const std::vector<DType>& scratch) const;

 private:
  struct Placed {
    HeadMatrix whole;
    /// Of its first part, which is dense.
    HeadMatrix part;
    Expr heads;
    Expr rows;
    Expr size;
  };

  const Problem& problem_;
  std::vector<Placed> operands_;
  /// Of one part of all the matrices.
  Expr size_ = 0;
};

}  // namespace braze::schedule::attention
