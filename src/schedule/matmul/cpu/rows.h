// The left operand of a GEMM: where each row's elements are, and where its results go.
#pragma once

#include <functional>
#include <memory>

#include "schedule/cpu/kernels.h"
#include "schedule/matmul/cpu/blocking.h"
#include "schedule/matmul/cpu/signature.h"

namespace braze::schedule::cpu::matmul {

/// The rows that a thread multiplies by one panel after another.
struct RowBlock {
  /// Of the batch.
  Expr matrix;
  Expr top;
  Expr count;
};

struct Segment {
  /// From the start of any row.
  Expr offset;
  /// Its number among those of the weights.
  Expr tap;
};

/// One phase of one group.
struct Part {
  Expr group = 0;
  Expr phase = 0;
  Expr segments = 1;
  std::function<Segment(const Expr& number)> segment = [](const Expr&) { return Segment{0, 0}; };
};

/// A row of the anchor's result, taken as a matrix whose columns are its last axis.
struct ResultRow {
  Expr row;
  Expr exists = 1;
};

/// A block's sums under one panel: row by row, in one or more planes.
struct Sums {
  loops::BufferId buffer;
  int plane;
};

/// Where the sums of one row under one panel are, and what they are of.
struct RowSums {
  Sums sums;
  Expr start;
  /// Among all the rows, and among the result's columns.
  Expr row;
  Range columns;
  Expr group;
};

/// Rows are numbered within their block.
class Rows {
 public:
  virtual ~Rows() = default;

  /// It comes before all else that is asked about the block.
  virtual void stage(KernelBuilder& builder, const RowBlock& block) = 0;
  virtual loops::BufferId buffer() const = 0;
  virtual Expr start(KernelBuilder& builder, const RowBlock& block, const Expr& row) const = 0;
  virtual Part part(KernelBuilder& /*builder*/, const Expr& /*number*/) const { return {}; }

  /// If there are several, each segment has a plane of sums, and `combine` leaves the results in
  /// the first planes.
  virtual int results_per_row() const { return 1; }
  virtual void combine(KernelBuilder& /*builder*/, const RowSums& /*row*/) const {}
  virtual ResultRow result(KernelBuilder& builder, const RowBlock& block, const Part& part,
                           const Expr& row, const Expr& number) const = 0;
};

std::unique_ptr<Rows> matrix_rows(const Gemm& gemm, const Blocking& blocking, Signature& signature);
std::unique_ptr<Rows> window_rows(const Gemm& gemm, const Blocking& blocking, Signature& signature);

/// A scratch buffer with a slot for each block of the grid.
class Staging {
 public:
  /// A slot has so many planes, each of which has room for `elements` and a vector more.
  Staging(const Gemm& gemm, const Blocking& blocking, Signature& signature, DType type,
          const Expr& planes, const Expr& elements);

  loops::BufferId buffer() const { return buffer_; }
  int lanes() const { return lanes_; }
  Expr plane() const { return plane_; }
  /// Where this block's slot starts.
  Expr slot() const { return loops::block_index() * slot_; }

  /// These two may overwrite the rest of their last vector, with zeros.
  void copy(KernelBuilder& builder, const Expr& to, loops::BufferId source, const Expr& from,
            const Expr& count) const;
  void clear(KernelBuilder& builder, const Expr& to, const Expr& count) const;

 private:
  DType type_;
  int lanes_;
  loops::BufferId buffer_;
  Expr plane_;
  Expr slot_;
};

}  // namespace braze::schedule::cpu::matmul
