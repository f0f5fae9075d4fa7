#include "loops/tile_layout.h"

namespace braze::loops {

int TileLayout::pitch(DType element) const {
  return swizzle != 0 ? swizzle / static_cast<int>(size_of(element)) : line_length() + padding;
}

Expr TileLayout::place(DType element, const Expr& row, const Expr& column) const {
  const Expr& line = column_major ? column : row;
  const Expr& along = column_major ? row : column;
  const int width = pitch(element);
  if (line_length() <= width) {
    return line * width + along;
  }
  return (along / width * lines() + line) * width + along % width;
}

bool TileLayout::holds_runs(DType element, bool down, int lanes) const {
  return lanes == 1 || (down == column_major && pitch(element) % lanes == 0);
}

Expr Spread::position(const Expr& warp, const Expr& thread, const Expr& slot) const {
  return ((warp * repeats + slot / run) * threads + thread) * run + slot % run;
}

Expr FragmentLayout::row_of(const Expr& thread, const Expr& row_slot) const {
  return rows.position(thread / warp_threads() / columns.warps,
                       thread % warp_threads() / columns.threads, row_slot);
}

Expr FragmentLayout::column_of(const Expr& thread, const Expr& column_slot) const {
  return columns.position(thread / warp_threads() % columns.warps, thread % columns.threads,
                          column_slot);
}

}  // namespace braze::loops
