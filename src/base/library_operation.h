// What a library is asked to do, in numbers for the library or in expressions for the compiler.
#pragma once

#include <variant>

#include "base/convolution.h"
#include "braze/dtype.h"

namespace braze {

/// c = a b for each of `batch` dense row-major matrices that follow each other in memory.
template <typename Size>
struct MatmulSizes {
  Size batch;
  Size m;
  Size n;
  Size k;
  /// a is stored as [k, m] rather than [m, k]; b as [n, k] rather than [k, n].
  bool a_transposed = false;
  bool b_transposed = false;

  /// With each size passed through `convert`, in the order of the members.
  template <typename Convert>
  auto map(Convert convert) const {
    return MatmulSizes<decltype(convert(m))>{convert(batch), convert(m),   convert(n),
                                             convert(k),     a_transposed, b_transposed};
  }
};

/// The sums of 16-bit floats are kept in f32.
template <typename Size>
struct LibraryOperation {
  DType type = f32;
  std::variant<MatmulSizes<Size>, ConvolutionSizes<Size>> sizes;

  template <typename Convert>
  auto map(Convert convert) const {
    using Result = LibraryOperation<decltype(convert(Size()))>;
    return std::visit([&](const auto& own) { return Result{type, own.map(convert)}; }, sizes);
  }
};

}  // namespace braze
