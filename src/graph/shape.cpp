#include "graph/shape.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "graph/symbols.h"

namespace braze::graph {

sym::Expr checked_symbol(const std::string& name, sym::Interval range, std::int64_t divisor) {
  if (range.lower > range.upper) {
    fail_argument("the size '{}' cannot be from {} to {}, which is an empty range", name,
                  range.lower, range.upper);
  }
  if (divisor < 1 || (range.lower >= 0 && range.lower > range.upper - range.upper % divisor)) {
    fail_argument("the size '{}' cannot be a multiple of {} from {} to {}", name, divisor,
                  range.lower, range.upper);
  }
  return sym::symbol(name, range, divisor);
}

std::string shape_text(const Shape& shape) {
  return "[" + join(shape) + "]";
}

std::optional<std::vector<std::int64_t>> constant_sizes(const Shape& shape) {
  std::vector<std::int64_t> sizes;
  for (const sym::Expr& size : shape) {
    if (!size.constant()) {
      return std::nullopt;
    }
    sizes.push_back(size.value());
  }
  return sizes;
}

std::optional<std::int64_t> constant_count(const Shape& shape) {
  const bool known =
      std::ranges::all_of(shape, [](const sym::Expr& size) { return size.constant().has_value(); });
  return known ? sym::product(shape).constant() : std::nullopt;
}

int checked_axis(std::string_view operation, std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail_argument("{}: axis {} is out of range for rank {}", operation, axis, rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> checked_axes(std::string_view operation, std::vector<int> axes, int rank) {
  for (int& axis : axes) {
    axis = checked_axis(operation, axis, rank);
  }
  std::ranges::sort(axes);
  if (const auto twice = std::ranges::adjacent_find(axes); twice != axes.end()) {
    fail_argument("{}: axis {} is given twice", operation, *twice);
  }
  return axes;
}

std::vector<int> axis_range(int first, int end) {
  std::vector<int> axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape with_rank(Shape shape, std::size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

bool is_undecided_broadcast(const sym::Expr& size) {
  return size.kind() == sym::Kind::select &&
         size.operands()[0] == sym::equal(size.operands()[2], 1);
}

ConvolutionSizes<sym::Expr> convolution_sizes(const Node& node, const Shape& x,
                                              const Shape& weights) {
  const auto& [strides, dilations, before, groups, transposed] = *node.as<Convolution>();
  ConvolutionSizes<sym::Expr> sizes{x.front(), x.back(), node.shape.back(), groups, {}, transposed};
  for (std::size_t i = 0; i < strides.size(); ++i) {
    sizes.axes.push_back(
        {x[i + 1], node.shape[i + 1], weights[i + 1], strides[i], dilations[i], before[i]});
  }
  return sizes;
}

Node map_sizes(Node node, const std::function<sym::Expr(const sym::Expr&)>& map) {
  std::ranges::transform(node.shape, node.shape.begin(), map);
  for (TensorType& result : node.results) {
    std::ranges::transform(result.shape, result.shape.begin(), map);
  }
  if (auto* size = std::get_if<Size>(&node.operation)) {
    size->value = map(size->value);
  } else if (auto* slice = std::get_if<Slice>(&node.operation)) {
    std::ranges::transform(slice->starts, slice->starts.begin(), map);
  } else if (auto* window = std::get_if<Convolution>(&node.operation)) {
    std::ranges::transform(window->before, window->before.begin(), map);
  } else if (auto* sliding = std::get_if<Window>(&node.operation)) {
    std::ranges::transform(sliding->kernel, sliding->kernel.begin(), map);
    std::ranges::transform(sliding->before, sliding->before.begin(), map);
  } else if (auto* suppress = std::get_if<Suppress>(&node.operation)) {
    suppress->limit = map(suppress->limit);
  } else if (auto* custom = std::get_if<Custom>(&node.operation)) {
    std::ranges::transform(custom->sizes, custom->sizes.begin(), map);
  } else if (auto* branch = std::get_if<If>(&node.operation)) {
    branch->condition = map(branch->condition);
  } else if (auto* loop = std::get_if<Loop>(&node.operation)) {
    loop->steps = map(loop->steps);
    for (TensorType& empty : loop->empty) {
      std::ranges::transform(empty.shape, empty.shape.begin(), map);
    }
  }
  return node;
}

std::vector<sym::Expr> symbols_of(const Graph& graph) {
  Symbols symbols;
  for (const InputPort& port : graph.inputs) {
    symbols.add(port.shape);
    symbols.add(port.values);
  }
  for (const Node& node : graph.nodes) {
    symbols.add(node);
    if (const auto* read = node.as<ReadSizes>()) {
      symbols.add(read->defines);
    }
  }

  symbols.add(graph.guards);
  for (const sym::Requirement& requirement : graph.requirements) {
    symbols.add(requirement);
  }
  return symbols.in_order();
}

}  // namespace braze::graph
