#pragma once

#include <functional>
#include <span>

#include "loops/kernel_builder.h"
#include "schedule/matmul/cpu/gemm.h"

namespace braze::schedule::cpu::matmul {

/// A tile of sums in registers, which start as zeros.
class RegisterTile {
 public:
  using Value = loops::Value;

  RegisterTile(loops::KernelBuilder& builder, DType type, const TileShape& shape, int rows);

  Value get(int row, int vector) const { return builder_.load(place(row, vector), shape_.lanes); }
  void set(int row, int vector, Value value) const { builder_.store(place(row, vector), value); }
  void for_each(const std::function<void(int row, int vector)>& body) const;

  /// Adds an outer product. `a` gives each row's factor, and `b` has one for each vector.
  void add(const std::function<Value(int row)>& a, std::span<const Value> b) const;

 private:
  loops::Access place(int row, int vector) const {
    return {buffer_, row * shape_.width() + vector * shape_.lanes};
  }

  loops::KernelBuilder& builder_;
  DType type_;
  TileShape shape_;
  int rows_;
  loops::BufferId buffer_;
};

}  // namespace braze::schedule::cpu::matmul
