// Products of f32 on tensor cores, which take only 11 bits of each operand, at f32's accuracy and
// range. The method is Ootomo and Yokota's: a number is a *head* of 11 bits and a *tail*, and
// three of the four products count.
#pragma once

#include "schedule/tile/main_loop.h"

namespace braze::schedule {

/// Writes the heads of a or b, with lines along k, to the kernel's last buffer but one, and its
/// tails to the last. k is a multiple of 4.
loops::Kernel split_operand(const Contraction& contraction, bool is_a, loops::Kernel kernel);

/// The steps of a main loop whose b is so split, or if the sums are transposed, whose a is. It
/// splits the other operand in registers.
class SplitProducts {
 public:
  SplitProducts(KernelBuilder& builder, loops::BufferId sums, bool is_transposed);

  /// Of three tiles.
  void add(loops::BufferId whole, loops::BufferId heads, loops::BufferId tails);
  void finish();

 private:
  KernelBuilder& builder_;
  loops::FragmentLayout layout_;
  bool is_transposed_;
  loops::BufferId sums_;
  /// The sums of the products that have a tail.
  loops::BufferId corrections_;
};

}  // namespace braze::schedule
