// A matmul or a convolution as a CPU computes it: rows of the left operand, which are read where
// they lie or from a staged copy, by panels of weights that are one register tile wide.
//
// A row is one or more *segments* of consecutive elements, as a window is of its taps. The columns
// come in *parts* that read different segments: a convolution's groups, and a transposed one's
// phases.
#pragma once

#include <cstdint>
#include <optional>

#include "device/target.h"
#include "schedule/formula/anchored.h"

namespace braze::schedule::cpu::matmul {

inline constexpr int line_bytes = 64;
/// About those of one tile.
inline constexpr int few_rows = 6;
/// Storing a tile's sums and finishing them takes about as long as so many steps, on Zen 5.
inline constexpr int shallow_depth = 16;
/// Activations are quantised this many at a time.
inline constexpr int quantized_lanes = 16;

/// What the innermost loop multiplies.
struct Arithmetic {
  /// Rows of another type are converted as they are staged.
  DType a;
  /// Weights of another type are converted in registers.
  DType b;
  DType sums;
  /// The products that one instruction adds to each sum.
  int depth = 1;
};

/// The sums that stay in registers.
struct TileShape {
  int lanes;
  int vectors;
  int rows;

  int width() const { return lanes * vectors; }
  /// Tiles of two heights cover any rows with little waste, and compile sooner than one of each.
  int short_rows() const { return rows - (rows + 2) / 3; }
};

/// Where the elements of some weights lie before they are packed.
struct WeightLayout {
  int buffer;
  Expr matrices;
  Expr segments;
  Expr length;
  Expr columns;

  Expr matrix_stride;
  Expr segment_stride;
  /// Whether a segment's elements are neighbours. If not, the columns are.
  bool runs_along_depth;
  /// Along the other of those two.
  Expr stride;
};

struct Gemm {
  enum class Method : std::uint8_t { matrix, windows, winograd };

  Anchored group;
  int threads;
  int vector_bytes;

  Method method = Method::matrix;
  Arithmetic arithmetic = {};
  TileShape tile = {};
  WeightLayout weights = {};
  bool is_staged = false;

  /// Each of the batch has its own rows and weights.
  Expr batch = 1;
  Expr rows = 0;
  Expr groups = 1;
  Expr phases = 1;
  /// The most in a row.
  Expr segments = 1;
  /// Of a segment, filled up to whole instructions and blocks unless the GEMM `folds`.
  Expr length = 0;

  /// Whether vectors run along the depth, for want of columns. A tile's `vectors` are then single
  /// columns, and each sum has a register, whose lanes are added up after the slice.
  bool folds = false;
  /// Whether weights that are not constants are read where they lie, rather than packed.
  bool reads_in_place = false;

  /// A convolution's sizes, without the axes that are a single point.
  ConvolutionSizes<Expr> convolution = {};
  /// Whether a segment is all the taps along the last axis, rather than one.
  bool joins_taps = false;
  /// Whether one vector holds several groups, each with as many channels as filters. The groups
  /// then count as one.
  bool joins_groups = false;

  /// Of quantised weights: the elements that are summed before they are scaled.
  int block = 0;
  /// Whether they are decoded into a panel that all of a block's tiles read, rather than by each.
  bool expands = false;

  int left_buffer() const { return std::get<int>(group.operands[0]); }
  DType left_type() const { return group.buffers[left_buffer()]; }
  /// Of each part.
  const Expr& columns() const { return weights.columns; }
  Expr panels() const { return ceil_div(columns(), tile.width()); }
  /// Whether a tile has so few products that prefetches would be much of its time.
  bool is_shallow() const { return (segments * length).bounds().upper <= shallow_depth; }
  Expr in_whole_steps(const Expr& elements) const {
    return ceil_div(elements, arithmetic.depth) * arithmetic.depth;
  }
};

/// Nothing unless the target is a CPU, and the group's anchor is a matmul or a convolution.
std::optional<Gemm> gemm_of(const Anchored& group, const device::Target& target);

/// A better one for up to `few_rows`, if there is one: it would use each weight of a slice too few
/// times to pack or expand that.
std::optional<Gemm> for_few_rows(Gemm gemm, const device::Target& target);
/// Likewise for a single row.
std::optional<Gemm> for_one_row(const Gemm& gemm, const device::Target& target);

/// The plain window over x whose pixels are the rows: the convolution's own, or for a transposed
/// one, all that any phase reads.
ConvolutionSizes<Expr> window_of(const Gemm& gemm);

}  // namespace braze::schedule::cpu::matmul
