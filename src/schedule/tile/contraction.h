// Whatever can be read as a batch of matmuls, by how its operands are loaded and what becomes of
// its results.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "loops/kernel_builder.h"
#include "schedule/formula/column_parts.h"
#include "schedule/formula/quantized.h"

namespace braze::schedule {

using loops::KernelBuilder;
using loops::Value;
using sym::Expr;

/// [batch, m, k] by [batch, k, n].
struct Contraction {
  /// Neighbouring elements of one matrix, from this one on. In an operand that `runs_along_k` they
  /// lie along k, and otherwise along m or n. Results lie along n.
  struct Run {
    Expr batch;
    Expr row;
    Expr column;
    int lanes = 1;
    /// Where it does not hold, they are outside the matrix.
    Expr exists = 1;
    /// Only the lanes below this are inside the matrix. A GPU's runs are whole, and start at a
    /// multiple of their lanes.
    std::optional<Expr> count = std::nullopt;
  };

  /// The condition on sizes under which vector accesses serve the runs of so many lanes, given that
  /// the lanes divide the matrix's side and that the caller's buffers are aligned.
  using RunCondition = std::function<Expr(int lanes)>;

  struct Operand {
    /// Of `type`, with zeros outside the matrix.
    std::function<Value(KernelBuilder&, const Run&)> load;
    bool runs_along_k;
    RunCondition takes_runs = [](int /*lanes*/) { return Expr(1); };
    DType type = f32;
    /// What `load` decodes, if anything.
    std::optional<Quantized> quantized = std::nullopt;
  };

  /// The operands as boxes in views of memory, for steps of one depth. `across` is the tile's first
  /// row in a, and its first column in b.
  struct Boxes {
    struct Box {
      loops::View view;
      std::vector<Expr> start;
      Expr is_needed = 1;
    };
    /// Exactly one of its boxes is needed.
    using Source =
        std::function<std::vector<Box>(const Expr& batch, const Expr& across, const Expr& step)>;

    std::function<Expr(const Expr& batch)> steps;
    Source a;
    Source b;
    /// A step multiplies so many boxes of b, which are numbered on through the steps. Each takes
    /// the rows of a from `shift` further down than the one before, and all those lie within the
    /// halo.
    int taps = 1;
    int shift = 0;
    static constexpr int halo = 8;
  };

  /// The values are of compute_type(type), or perhaps of `type` if the epilogue `rounds`.
  struct Sums {
    Run run;
    Value values;
    /// What Streams::load gave for the run, if that has been called.
    std::vector<Value> streamed = {};
  };

  /// What an epilogue reads that is as large as the result, such as a residual.
  struct Streams {
    /// Asks for them, so that they come into the cache. It is null if there are none.
    std::function<void(KernelBuilder&, const Run&)> prefetch = nullptr;
    /// Gives a value of each of the types, unless there are no types.
    std::function<std::vector<Value>(KernelBuilder&, const Run&)> load = nullptr;
    std::vector<DType> types = {};
  };

  struct Epilogue {
    /// It gets a few runs at once, so that it can load what all need before it stores any.
    std::function<void(KernelBuilder&, std::span<const Sums>)> finish;
    /// The lanes that make its accesses widest.
    int lanes;
    RunCondition takes_runs = [](int /*lanes*/) { return Expr(1); };
    /// Whether it starts by rounding the sums to `type`, which may then be done for it.
    bool rounds = false;
    /// If there is one, the sums start from it. It is the same in every row.
    std::function<Value(KernelBuilder&, const Run&)> bias = nullptr;
    Streams streams = {};
    /// With several, `finish` gets the run of each part in turn, and their column is their place.
    ColumnParts parts = {};
  };

  /// With its name, buffers and sizes, and nothing else.
  loops::Kernel kernel;
  /// Of the operands, unless theirs have 8 bits and widen to this.
  DType type;
  Expr batch;
  Expr m;
  Expr n;
  Expr k;
  /// No index or part of one is further from 0 than the greatest of these.
  std::vector<Expr> spans;

  Operand a;
  Operand b;
  Epilogue epilogue;
  /// If there are any, they are loaded instead of the operands' runs.
  std::optional<Boxes> boxes = std::nullopt;
};

}  // namespace braze::schedule
