// The ways to compute a group on a target.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/library_operation.h"
#include "device/target.h"
#include "loops/ir.h"
#include "schedule/formula/formula.h"

namespace braze::schedule {

/// Sizes that every condition may use beside the formula's own: whether all that the group reads is
/// dense, and whether the inputs and outputs among its buffers start at multiples of 16 bytes.
inline Expr dense_flag() {
  return sym::symbol("dense", {0, 1});
}

inline Expr aligned_inputs() {
  return sym::symbol("aligned_inputs", {0, 1});
}

inline Expr aligned_outputs() {
  return sym::symbol("aligned_outputs", {0, 1});
}

/// Kernels that run one after another. Buffers are numbered through the group's and on through the
/// scratch buffers.
struct Kernels {
  struct Scratch {
    DType type;
    Expr count;
  };

  /// Of the variant's library.
  struct Call {
    LibraryOperation<Expr> operation;
    /// In the order of device::Library::Operands.
    std::vector<int> buffers;
  };

  std::vector<loops::Kernel> kernels;
  std::vector<Scratch> scratch;
  /// It comes before the kernels.
  std::optional<Call> call = std::nullopt;
  /// For each kernel, the buffers that it takes. Without them, each takes as many as it has room
  /// for, from the first on.
  std::vector<std::vector<int>> buffers = {};
  /// If there are any, the last kernel is launched once for each, which gives values to those of
  /// its sizes that are not the group's.
  std::vector<sym::Substitution> repeats = {};
  /// For each kernel, the values of sizes that it was built without knowing, so that groups of
  /// other sizes have the same source.
  std::vector<sym::Substitution> arguments = {};
};

struct Variant {
  std::string name;
  Expr condition;
  /// Most variants are never needed, so their kernels are written on demand, on any thread.
  std::function<Kernels()> build;
  /// As in plan::Variant.
  std::string library = {};
  bool is_fallback = false;
  bool is_slow_to_compile = false;
  Expr estimated_time = 0;
};

/// A kernel with no body and no launch, which takes these buffers and sizes.
loops::Kernel kernel_taking(const std::string& name, const std::vector<DType>& buffers,
                            const std::vector<Expr>& sizes);

}  // namespace braze::schedule
