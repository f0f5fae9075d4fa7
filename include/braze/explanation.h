// What braze/explain.h finds out, as plain data.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "braze/dtype.h"

namespace braze {

/// Its texts are for people, and may change from one release to the next.
struct Explanation {
  /// A node of the graph after its rewrites. One that is cheap may be computed by several steps.
  struct Operation {
    std::string name;
    /// As in graph text. An input's is empty.
    std::string definition;
    std::string type;
    /// Positions in `operations`.
    std::vector<std::size_t> operands;
    /// Why it goes through memory, if a step stores it.
    std::string boundary = {};
  };

  struct Variant {
    std::string name;
    std::string condition;
    /// For each launch.
    std::vector<std::string> sources = {};
  };

  struct Step {
    /// Such as "pointwise", "reduction" or "matmul".
    std::string kind;
    /// The ONNX nodes that it computes, or what Graph::set_provenance was given, the costliest
    /// first.
    std::vector<std::string> provenance;
    /// Positions in `operations`: all that it computes, those of them that it stores, and those
    /// that it reads from memory.
    std::vector<std::size_t> operations;
    std::vector<std::size_t> results;
    std::vector<std::size_t> reads;
    /// A position in `kernels`, whose variants may call libraries too.
    std::optional<std::size_t> kernel = std::nullopt;
    /// What the sizes in the kernel's conditions stand for, such as "s0 = batch".
    std::vector<std::string> sizes = {};

    /// With a call: the kernel's variant, and the bytes of what it reads and writes.
    std::optional<std::size_t> variant = std::nullopt;
    std::int64_t bytes = 0;
    /// Also the multiplications and additions of its matmuls or windows, and the type of their
    /// operands.
    std::int64_t flops = 0;
    DType operand_type = f32;
    /// Of a profile. Its bound is the time that its bytes take at the copy rate, or its flops at
    /// the matmul rate, if that is longer or the step beats the first from a cache.
    double seconds = 0;
    bool is_bound_by_arithmetic = false;
    double share_of_bound = 0;
    /// With a check: how its results differ from the reference's on the same operands, if they do.
    /// Nothing if the reference cannot run it.
    std::optional<std::string> difference = std::nullopt;
    /// Of a model with control flow: which of the stretches between that it is in. Names and sizes
    /// mean something only within one.
    std::optional<std::size_t> stage = std::nullopt;
    /// How often a loop runs it. The bytes, the time and the check are of the first run.
    std::size_t runs = 1;

    double total_seconds() const { return seconds * static_cast<double>(runs); }
    const char* bound() const { return is_bound_by_arithmetic ? "arithmetic" : "memory"; }
  };

  /// What the plan assumes of the sizes.
  std::vector<std::string> guards;
  std::vector<Operation> operations;
  /// The variants of each, best first. Equal steps share a kernel.
  std::vector<std::vector<Variant>> kernels;
  std::vector<Step> steps;
  /// The model's loops, branches and sizes from data, around its stages, as indented lines.
  std::vector<std::string> control_flow = {};

  /// With a profile: the bytes that a large copy reads and writes in a second.
  double copy_rate = 0;
  /// And for each type that a step multiplies, the flops of a large matmul in a second.
  std::map<DType, double> matmul_rates = {};
  /// Of a check, by output: its greatest distance from the reference's for the whole model, over
  /// the greatest finite magnitude of that. Empty if the reference cannot run the model. An output
  /// is left out if rounding has given it another size.
  std::map<std::string, double> errors = {};
};

}  // namespace braze
