#include "loops/matrix_instruction.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace braze::loops {
namespace {

/// Fragments are loaded as squares of this side, whose places in a panel combine by xor.
constexpr int fragment_side = 16;

/// The widest that a warpgroup's instruction can be.
constexpr int max_warpgroup_columns = 256;

bool has_whole_squares(const Spread& spread) {
  const int each_warp = spread.extent() / spread.warps;
  return each_warp % fragment_side == 0 &&
         (spread.warps == 1 || std::has_single_bit(static_cast<unsigned>(each_warp)));
}

/// An instruction takes its first operand in words, which the threads of a row have in turn.
bool is_in_words(const device::MatrixInstruction& instruction, const Buffer& a,
                 const FragmentLayout& sums) {
  const Spread& depth = a.fragments->columns;
  return sums.columns.warps == 1 && depth.threads == instruction.threads_across &&
         depth.run * size_of(a.element) == sizeof(std::uint32_t);
}

/// A warpgroup has all the columns. If its warps have more rows than one instruction gives them,
/// each instruction skips some of a's rows, which must then be its lines.
bool suits_warpgroup(const device::MatrixInstruction& instruction, const FragmentLayout& sums,
                     const TileLayout& a) {
  const int rows = sums.rows.extent() / sums.rows.warps * instruction.warps;
  return sums.columns.warps == 1 && sums.columns.extent() <= max_warpgroup_columns &&
         sums.rows.warps % instruction.warps == 0 && rows % instruction.m == 0 &&
         (rows == instruction.m || !a.column_major);
}

/// No instruction transposes bytes, and that for integers takes few widths but multiples of 16.
bool suits_bytes(const MatrixMultiply& multiply, const Kernel& kernel) {
  const TileLayout b = matrix_of(multiply.b, kernel);
  return kernel.buffers[multiply.a.buffer].tile && !matrix_of(multiply.a, kernel).column_major &&
         b.column_major && b.columns % fragment_side == 0;
}

}  // namespace

TileLayout matrix_of(const MatrixMultiply::Operand& operand, const Kernel& kernel) {
  const Buffer& buffer = kernel.buffers[operand.buffer];
  if (buffer.fragments) {
    return {buffer.fragments->rows.extent(), buffer.fragments->columns.extent()};
  }
  TileLayout layout = *buffer.tile;
  if (operand.is_transposed) {
    std::swap(layout.rows, layout.columns);
    layout.column_major = !layout.column_major;
  }
  return layout;
}

const device::MatrixInstruction* instruction_for(const MatrixMultiply& multiply,
                                                 const Kernel& kernel,
                                                 const device::Target& target) {
  const Buffer& sums = kernel.buffers[multiply.sums];
  const Buffer& a = kernel.buffers[multiply.a.buffer];
  const Buffer& b = kernel.buffers[multiply.b.buffer];
  if (target.dialect != device::Dialect::cuda || (a.tile && a.tile->swizzle == 0) ||
      b.tile->swizzle == 0 || (size_of(a.element) == 1 && !suits_bytes(multiply, kernel))) {
    return nullptr;
  }

  const FragmentLayout& layout = *sums.fragments;
  const TileLayout left = matrix_of(multiply.a, kernel);
  if (a.element == f32 &&
      !(multiply.allows_tf32 && !left.column_major && matrix_of(multiply.b, kernel).column_major)) {
    return nullptr;
  }
  const auto found =
      std::ranges::find_if(target.matrix_instructions, [&](const device::MatrixInstruction& each) {
        return each.operands == a.element && each.sums == sums.element &&
               left.columns % each.k == 0 && (a.tile || is_in_words(each, a, layout)) &&
               (each.warps > 1) == multiply.is_async && layout.rows.threads == each.threads_down &&
               layout.rows.run == 1 && layout.columns.threads == each.threads_across &&
               layout.columns.run == each.n / each.threads_across &&
               (multiply.is_async
                    ? suits_warpgroup(each, layout, left)
                    : left.rows == layout.rows.extent() && has_whole_squares(layout.rows) &&
                          has_whole_squares(layout.columns));
      });
  return found != target.matrix_instructions.end() ? &*found : nullptr;
}

FragmentLayout fragments_of(const device::MatrixInstruction& instruction, int rows, int columns,
                            int warps_down, int warps_across) {
  return {.rows = {warps_down, rows / warps_down / instruction.threads_down,
                   instruction.threads_down, 1},
          .columns = {warps_across, columns / warps_across / instruction.n,
                      instruction.threads_across, instruction.n / instruction.threads_across}};
}

}  // namespace braze::loops
