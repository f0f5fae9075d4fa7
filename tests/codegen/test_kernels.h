// Kernels that between them use all that an emitter can write. Each packs in as much as it can,
// since compiling one takes far longer than running it.
#pragma once

#include <algorithm>
#include <iterator>
#include <string>
#include <vector>

#include "base/format.h"
#include "loops/text.h"

namespace braze::testing {

inline bool has_same_bits(DType from, DType to) {
  return size_of(from) == size_of(to) && from != boolean && to != boolean;
}

/// One operation's results in the output of its type: `count` elements from `slot * count` on.
struct Result {
  ScalarOp op;
  DType type;
  int lanes;
  int slot;
};

/// Every operation and cast on one type, as scalars and as vectors. Its buffers are `choice`, `a`
/// and `b`, of `count` elements, and then an output of each type.
struct OperationKernel {
  static constexpr int vector_lanes = 4;

  OperationKernel(DType type, int threads, bool narrow_results) : type(type) {
    std::string text = format(
        "kernel_ir 1 kernel operations size count multiple_of {1} global choice: bool "
        "global a: {0} global b: {0} blocks 2 threads {2} index_type i32 {3}\n",
        type, vector_lanes, threads, narrow_results ? "narrow_results" : "");
    for (const DType output : all_dtypes) {
      text += format("global to_{0}: {0}\n", output);
    }

    text += "{\n";
    for (const int lanes : {1, vector_lanes}) {
      text += format(
          "for i = ($block * {0} + $thread) * {1} to count step 2 * {0} * {1} unroll 1 {{\n"
          "let c: {2} = load choice[i] let x: {3} = load a[i] let y: {3} = load b[i]\n",
          threads, lanes, loops::Type{boolean, lanes}, loops::Type{type, lanes});
      for (const ScalarOpInfo& op : scalar_ops) {
        text += statements(op, lanes);
      }
      text += "}\n";
    }
    kernel = loops::parse_kernel(text + "}");
  }

  std::string statements(const ScalarOpInfo& op, int lanes) {
    std::vector<DType> outputs;
    if (converts(op.op)) {
      std::ranges::copy_if(all_dtypes, std::back_inserter(outputs), [&](DType to) {
        return to != type && (op.op == ScalarOp::cast || has_same_bits(type, to));
      });
    } else if (accepts(op.op, type) && (!is_half(type) || op.op == ScalarOp::select)) {
      outputs = {op.rule == TypeRule::comparison ? boolean : type};
    }

    const char* const operands[] = {"x", "x, y", op.op == ScalarOp::fma ? "x, x, y" : "c, x, y"};
    std::string text;
    for (const DType output : outputs) {
      results.push_back({op.op, output, lanes, slots[static_cast<int>(output)]++});
      text += format("let r{0}: {1} = {2}({3}) store to_{4}[{5} * count + i] = r{0}\n",
                     results.size(), loops::Type{output, lanes}, op.name, operands[op.arity - 1],
                     output, results.back().slot);
    }
    return text;
  }

  DType type;
  loops::Kernel kernel;
  std::vector<Result> results;
  std::array<int, all_dtypes.size()> slots = {};
};

/// Copies vectors of each width from `x` to `y` through shared memory, where there are threads,
/// and local memory. Thread t loads the vector at t * 32 if t % 5 != 4, up to the lane t - k, and
/// stores it in its width's part of `y` if t % 7 != 6, up to the lane t - k + 1.
struct CopyKernel {
  static constexpr int positions = 32;
  static constexpr std::array widths = {1, 2, 4, 8, 32};
  static constexpr int part = positions * 32;

  CopyKernel(DType type, int threads) {
    std::string text = format(
        "kernel_ir 1 kernel copy size k global x: {0} global y: {0} blocks {1} threads {2} {{\n"
        "index t = $block * {2} + $thread\n",
        type, positions / threads, threads);
    for (std::size_t w = 0; w < widths.size(); ++w) {
      // The vector goes to the opposite thread, which stores it on its owner's behalf.
      text += format(
          "if 1 {{ {0} passed: {1}[{2} * {3}] local kept: {1}[min(k, 1) + 2 * {3}]\n"
          "let a: {4} = load x[t * 32] when t % 5 != 4 count t - k\n"
          "store passed[$thread * {3}] = a barrier\n"
          "index other = {2} - 1 - $thread index u = $block * {2} + other\n"
          "let b: {4} = load passed[other * {3}] when k < 9 barrier\n"
          "store kept[{3}] = b let c: {4} = load kept[{3}]\n"
          "store y[{5} + u * 32] when u % 7 != 6 count u - k + 1 = c }}\n",
          threads == 1 ? "local" : "shared", type, threads, widths[w], loops::Type{type, widths[w]},
          w * part);
    }
    kernel = loops::parse_kernel(text + "}");
  }

  loops::Kernel kernel;
};

/// In a buffer of each type, each of 64 threads takes the element of the thread whose number is its
/// own xor 17.
inline loops::Kernel shuffle_kernel() {
  std::string head = "kernel_ir 1 kernel shuffles threads 64\n";
  std::string body;
  for (const DType type : all_dtypes) {
    head += format("global x_{0}: {0}\n", type);
    body += format(
        "let a_{0}: {0} = load x_{0}[$thread] let b_{0}: {0} = shuffle(a_{0}, 13)\n"
        "store x_{0}[$thread] = b_{0}\n",
        type);
  }
  return loops::parse_kernel(head + "{" + body + "}");
}

}  // namespace braze::testing
