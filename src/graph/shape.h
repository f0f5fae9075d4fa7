// Small questions about shapes and axes.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/convolution.h"
#include "graph/graph.h"

namespace braze::graph {

/// A size that a user declares. Some value must keep its promises.
sym::Expr checked_symbol(const std::string& name, sym::Interval range, std::int64_t divisor);

/// "[m, 4]".
std::string shape_text(const Shape& shape);

/// The sizes, if all are constants.
std::optional<std::vector<std::int64_t>> constant_sizes(const Shape& shape);
std::optional<std::int64_t> constant_count(const Shape& shape);

/// The axis in [0, rank), where a negative one counts from the end. `operation` is for errors.
int checked_axis(std::string_view operation, std::int64_t axis, int rank);

/// Each as checked_axis gives it, sorted. None may be there twice.
std::vector<int> checked_axes(std::string_view operation, std::vector<int> axes, int rank);

/// first, first + 1, ..., end - 1.
std::vector<int> axis_range(int first, int end);

/// [a, b, rest...] as [a, rest..., b].
template <typename T>
std::vector<T> channels_last(std::vector<T> axes) {
  std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return axes;
}

/// The inverse of channels_last.
template <typename T>
std::vector<T> channels_second(std::vector<T> axes) {
  std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return axes;
}

/// Whether it is a Convolution or a Window.
inline bool slides(const Node& node) {
  return node.as<Convolution>() != nullptr || node.as<Window>() != nullptr;
}

/// The shape with sizes of 1 in front, up to the rank.
Shape with_rank(Shape shape, std::size_t rank);

/// Whether the size is the select(a == 1, b, a) that broadcasting a with b gives.
bool is_undecided_broadcast(const sym::Expr& size);

/// The sizes of a Convolution whose operands have these shapes.
ConvolutionSizes<sym::Expr> convolution_sizes(const Node& node, const Shape& x,
                                              const Shape& weights);

/// The node with each of its expressions, in the shape and in the operation, passed through `map`.
Node map_sizes(Node node, const std::function<sym::Expr(const sym::Expr&)>& map);

/// Every symbol that the graph mentions, once: first those of the inputs, in their order.
std::vector<sym::Expr> symbols_of(const Graph& graph);

}  // namespace braze::graph
