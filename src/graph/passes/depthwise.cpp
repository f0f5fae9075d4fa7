#include <algorithm>

#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"
#include "graph/shape.h"

namespace braze::graph {
namespace {

/// A window's channel has one filter, so x is stored once for each. With more filters than this, a
/// group's matmul is wide enough.
constexpr std::int64_t largest_multiplier = 8;

class WindowFormer : Appender {
 public:
  NodeId add(Node node, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    const auto* convolution = node.as<Convolution>();
    if (convolution == nullptr) {
      return append(std::move(node));
    }

    const Shape weights = at(node.operands[1]).shape;
    const std::int64_t groups = convolution->groups;
    const sym::Expr multiplier = node.shape.back() / groups;
    if (at(node.operands[0]).shape.back() != groups ||
        multiplier.bounds().upper > (groups == 1 ? 1 : largest_multiplier)) {
      return append(std::move(node));
    }

    const Window window{ScalarOp::add,        {weights.begin() + 1, weights.end() - 1},
                        convolution->strides, convolution->dilations,
                        convolution->before,  convolution->transposed};
    const NodeId x = multiplier == 1 ? node.operands[0] : repeated(node.operands[0], multiplier);
    return append({window,
                   {x, as_one_set(node.operands[1], window, node.shape.back())},
                   node.type,
                   node.shape});
  }

 private:
  /// With each channel so many times in a row.
  NodeId repeated(NodeId x, const sym::Expr& times) {
    Shape shape = at(x).shape;
    const sym::Expr pixels = sym::product(std::span(shape).first(shape.size() - 1));
    x = view(Reshape{}, x, {pixels, shape.back(), 1});
    x = view(Broadcast{}, x, {pixels, shape.back(), times});
    shape.back() = shape.back() * times;
    return view(Reshape{}, x, shape);
  }

  /// From [a, kernel..., b] to [1, kernel..., a * b].
  NodeId as_one_set(NodeId weights, const Window& window, const sym::Expr& filters) {
    const std::vector<int> axes = axis_range(0, static_cast<int>(window.kernel.size()) + 2);
    Shape shape = channels_second(at(weights).shape);
    weights = view(Transpose{channels_second(axes)}, weights, shape);
    shape[0] = 1;
    shape[1] = filters;
    return view(Transpose{channels_last(axes)}, view(Reshape{}, weights, shape),
                channels_last(shape));
  }
};

}  // namespace

Graph form_windows(Graph graph) {
  if (std::ranges::none_of(graph.nodes, &Node::as<Convolution>)) {
    return graph;
  }
  WindowFormer former;
  return rebuild(std::move(graph), [&](NodeId, Node node, std::vector<Node>& nodes) {
    return former.add(std::move(node), nodes);
  });
}

}  // namespace braze::graph
