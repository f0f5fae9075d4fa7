#include "schedule/matmul/as_matmul.h"

#include "base/overloaded.h"
#include "schedule/formula/indexing.h"
#include "schedule/formula/table.h"

namespace braze::schedule {
namespace {

using Sizes = ConvolutionSizes<Expr>;

/// In a batch of dense matrices.
Expr position(const Expr& batch, const Expr& rows, const Expr& columns) {
  return ((batch == 1 ? 0 : batch_index()) * rows + row_index()) * columns + column_index();
}

AsMatmul from_matmul(const MatmulSizes<Expr>& sizes) {
  const auto& [batch, m, n, k, a_transposed, b_transposed] = sizes;
  return {.name = "matmul",
          .batch = batch,
          .m = m,
          .n = n,
          .k = k,
          .a = {!a_transposed, a_transposed ? position(batch, k, m) : position(batch, m, k)},
          .b = {b_transposed, b_transposed ? position(batch, n, k) : position(batch, k, n)},
          .result_position = position(batch, m, n),
          .spans = {batch * m * k, batch * k * n, batch * m * n}};
}

struct Pixel {
  Expr position;
  /// Elsewhere it is padding.
  Expr exists = 1;
};

/// The pixel of x that one of y has under a tap. All three are flat.
Pixel pixel_under(const Sizes& sizes, const Expr& pixel, const Expr& tap) {
  std::vector<Expr> outputs = {sizes.batch};
  std::vector<Expr> kernel;
  for (const Sizes::Axis& axis : sizes.axes) {
    outputs.push_back(axis.output);
    kernel.push_back(axis.kernel);
  }
  const std::vector<Expr> at = unflatten(pixel, outputs);
  const std::vector<Expr> taps = unflatten(tap, kernel);

  Pixel found{at[0]};
  for (std::size_t i = 0; i < taps.size(); ++i) {
    const Sizes::Axis& axis = sizes.axes[i];
    const Expr shift = taps[i] * axis.dilation - axis.before;
    const Expr input =
        sizes.transposed ? (at[i + 1] - shift) / axis.stride : at[i + 1] * axis.stride + shift;
    found.position = found.position * axis.input + input;
    found.exists = sym::all_of({found.exists, less_equal(0, input), less(input, axis.input),
                                sizes.transposed ? divisible(at[i + 1] - shift, axis.stride) : 1});
  }
  return found;
}

/// Each group is a matmul of the result's pixels by its filters, over the taps and the group's
/// channels. The matrix of windows is never stored: its elements are read from x where they lie.
AsMatmul from_convolution(const Sizes& sizes) {
  const Expr channels = sizes.channels / sizes.groups;
  const Expr filters = sizes.filters / sizes.groups;
  const Expr taps = sizes.product(&Sizes::Axis::kernel);
  const Expr pixels = sizes.batch * sizes.product(&Sizes::Axis::output);

  const Expr group = sizes.groups == 1 ? 0 : batch_index();
  const Expr row = row_index();
  const Expr column = column_index();
  const auto [under, exists] = pixel_under(sizes, row, column / channels);
  const Expr weight =
      sizes.transposed
          ? ((group * channels + row % channels) * taps + row / channels) * filters + column
          : (group * filters + row) * taps * channels + column;

  std::vector<Expr> spans = {sizes.batch * sizes.product(&Sizes::Axis::input) * sizes.channels,
                             pixels * sizes.filters, sizes.filters * taps * channels};
  for (const Sizes::Axis& axis : sizes.axes) {
    spans.push_back(axis.input + axis.output * axis.stride + axis.kernel * axis.dilation +
                    max(axis.before, -axis.before));
  }
  return {.name = "convolution",
          .batch = sizes.groups,
          .m = pixels,
          .n = filters,
          .k = taps * channels,
          .a = {true, under * sizes.channels + group * channels + column % channels, exists},
          .b = {!sizes.transposed, weight},
          .result_position = row * sizes.filters + group * filters + column,
          .spans = spans};
}

}  // namespace

std::optional<AsMatmul> as_matmul(const Anchor& anchor) {
  using Result = std::optional<AsMatmul>;
  return match(
      anchor, [](const MatmulSizes<Expr>& sizes) -> Result { return from_matmul(sizes); },
      [](const Sizes& sizes) -> Result { return from_convolution(sizes); },
      [](const auto&) { return Result(); });
}

}  // namespace braze::schedule
