// How a matrix lies in a block's shared memory, or in the registers of its threads.
#pragma once

#include "base/dtype.h"
#include "symbolic/expr.h"

namespace braze::loops {

using sym::Expr;

/// A matrix in shared memory, as *lines* of neighbouring elements: its rows, or its columns.
struct TileLayout {
  int rows;
  int columns;
  bool column_major = false;
  /// Unused elements after each line.
  int padding = 0;
  /// 0, 32, 64 or 128 bytes. The lines are cut into panels of this width, which follow each other.
  /// Within a panel, bits 7 to 9 of an address are xor-ed into those that choose 16 bytes of a
  /// line, so that eight lines start in different banks. Every access to the buffer is permuted
  /// alike, so only emitters know of that. These are the patterns of NVIDIA's TMA and wgmma.
  int swizzle = 0;

  int lines() const { return column_major ? columns : rows; }
  int line_length() const { return column_major ? rows : columns; }
  int elements() const { return lines() * (line_length() + padding); }

  /// The elements from one line to the next.
  int pitch(DType element) const;
  /// The index of an element in the buffer.
  Expr place(DType element, const Expr& row, const Expr& column) const;
  /// Whether one access serves each aligned run of `lanes` down a column, or else along a row.
  bool holds_runs(DType element, bool down, int lanes) const;
};

/// How one axis of a matrix is dealt out, from the coarsest part of a position to the finest: to
/// warps, in turns, to a warp's threads, and in runs of neighbours. A warp need not be the
/// hardware's.
struct Spread {
  int warps = 1;
  int repeats = 1;
  int threads = 1;
  int run = 1;

  int extent() const { return warps * repeats * threads * run; }
  /// The positions that one thread has.
  int slots() const { return repeats * run; }
  Expr position(const Expr& warp, const Expr& thread, const Expr& slot) const;
};

/// A matrix of which each thread keeps a fragment: its slots of rows by its slots of columns, row
/// by row. Warps, and the threads of a warp, are numbered row by row as well.
struct FragmentLayout {
  Spread rows;
  Spread columns;

  int warp_threads() const { return rows.threads * columns.threads; }
  int threads() const { return rows.warps * columns.warps * warp_threads(); }
  int slots() const { return rows.slots() * columns.slots(); }
  int slot(int row_slot, int column_slot) const { return row_slot * columns.slots() + column_slot; }

  Expr row_of(const Expr& thread, const Expr& row_slot) const;
  Expr column_of(const Expr& thread, const Expr& column_slot) const;
};

}  // namespace braze::loops
