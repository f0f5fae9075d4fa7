// What the rows of all convolutions share. A line is the pixels that differ only along the last
// axis. Walking a block line by line, and noting what each row needs, leaves no division for tiles.
#pragma once

#include <span>
#include <vector>

#include "schedule/matmul/cpu/rows.h"

namespace braze::schedule::cpu::matmul {

using Window = ConvolutionSizes<Expr>;

/// With its images and its channels as arguments.
Window with_any_images(Window window, Signature& signature);

std::vector<Expr> each_axis(const Window& window, Expr Window::Axis::* member);

/// The part of a line of the window's results that lies in a block.
struct Line {
  /// Among all lines.
  Expr number;
  /// Its image, and its place along each axis but the last.
  std::vector<Expr> place;
  Range pixels;
  /// Added to a pixel, it gives the row in the block.
  Expr shift;
};

void for_each_line(KernelBuilder& builder, const Window& window, const RowBlock& block,
                   const std::function<void(const Line&)>& body);

struct InputLine {
  /// The first of its pixels, among all of x's.
  Expr start;
  /// Elsewhere it is padding.
  Expr exists;
};

/// The line of x under these taps of each axis but the last.
InputLine line_under(const Window& window, const Line& line, std::span<const Expr> taps);

/// An index for each row of a block.
class RowTable {
 public:
  RowTable(KernelBuilder& builder, const Blocking& blocking);

  /// It is not negative.
  void set(KernelBuilder& builder, const Expr& row, const Expr& index) const;
  Expr get(KernelBuilder& builder, const Expr& row) const;

 private:
  loops::BufferId buffer_;
};

/// For rows that each stand for a box of the result's pixels, which are its phases.
class Phases {
 public:
  /// `sides` are the box's.
  Phases(const Window& convolution, std::vector<Expr> sides, Signature& signature);

  void start_block(KernelBuilder& builder, const Blocking& blocking);
  void note(KernelBuilder& builder, const Line& line, const Expr& pixel) const;
  ResultRow result(KernelBuilder& builder, const Expr& row, const Expr& phase) const;

  std::vector<Expr> place_of(const Expr& phase) const;

 private:
  std::vector<Expr> sides_;
  /// Of the result.
  std::vector<Expr> extents_;
  /// The box's first pixel, and then for each axis, how far the result reaches from there.
  std::vector<RowTable> tables_;
};

}  // namespace braze::schedule::cpu::matmul
