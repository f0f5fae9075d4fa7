// Each result of a transposed convolution has only the taps of its *phase*, which is its place
// within the stride. So one plain convolution over x, with the filters of all phases side by side,
// computes it with no wasted multiplication, and a view then interleaves the phases (sub-pixel
// convolution).
#include <algorithm>
#include <utility>
#include <vector>

#include "base/dtype.h"
#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"
#include "graph/shape.h"

namespace braze::graph {
namespace {

using Sizes = ConvolutionSizes<sym::Expr>;

/// Whether all phases have equally many taps. Zeros in place of missing ones would spread
/// infinities.
bool has_even_phases(const Sizes::Axis& axis) {
  return axis.dilation == 1 && less(0, axis.kernel) == 1 &&
         divisible(axis.kernel, axis.stride) == 1;
}

bool is_transposed(const Node& node) {
  return node.as<Convolution>() != nullptr && node.as<Convolution>()->transposed;
}

class PhaseSplitter : Appender {
 public:
  explicit PhaseSplitter(std::int64_t most_filters) : most_filters_(most_filters) {}

  NodeId add(Node node, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    if (!is_transposed(node) || !is_float(at(node.operands[0]).type)) {
      return append(std::move(node));
    }
    const Sizes sizes =
        convolution_sizes(node, at(node.operands[0]).shape, at(node.operands[1]).shape);
    // With one tap, it is a matmul as it stands.
    if (sizes.product(&Sizes::Axis::kernel) == 1 || sizes.groups != 1 ||
        sizes.filters.bounds().upper > most_filters_ || 2 * std::ssize(sizes.axes) + 2 > max_rank ||
        !std::ranges::all_of(sizes.axes, has_even_phases)) {
      return append(std::move(node));
    }

    const std::vector<std::int64_t> ones(sizes.axes.size(), 1);
    Convolution plain{ones, ones, {}};
    Shape shape = {sizes.batch};
    for (const auto& [input, output, kernel, stride, dilation, before] : sizes.axes) {
      plain.before.push_back(kernel / stride - 1 - before / stride);
      shape.push_back(ceil_div(output + before % stride, stride));
    }
    shape.push_back(sizes.product(&Sizes::Axis::stride) * sizes.filters);

    const NodeId weights = by_phase(node.operands[1], sizes);
    return interleaved(append({plain, {node.operands[0], weights}, node.type, shape}), sizes);
  }

 private:
  /// From [channels, (taps, phases)..., filters] to [(phases..., filters), taps..., channels], with
  /// the taps reversed.
  NodeId by_phase(NodeId weights, const Sizes& sizes) {
    Shape split = {sizes.channels};
    Slice reversed{{0}, {1}};
    Shape joined = {sizes.product(&Sizes::Axis::stride) * sizes.filters};
    for (const Sizes::Axis& axis : sizes.axes) {
      const sym::Expr taps = axis.kernel / axis.stride;
      split.insert(split.end(), {taps, axis.stride});
      reversed.starts.insert(reversed.starts.end(), {taps - 1, 0});
      reversed.steps.insert(reversed.steps.end(), {-1, 1});
      joined.push_back(taps);
    }
    split.push_back(sizes.filters);
    reversed.starts.emplace_back(0);
    reversed.steps.push_back(1);
    joined.push_back(sizes.channels);

    const int last = static_cast<int>(split.size()) - 1;
    std::vector<int> order = axis_range(1, last);
    std::ranges::stable_partition(order, [](int axis) { return axis % 2 == 0; });
    order.insert(order.begin() + std::ssize(sizes.axes), last);
    order.push_back(0);

    weights = view(reversed, view(Reshape{}, weights, split), split);
    return view(Reshape{}, transposed(weights, order), joined);
  }

  /// From [batch, places..., (phases..., filters)] to the transposed convolution's result.
  NodeId interleaved(NodeId result, const Sizes& sizes) {
    const int count = static_cast<int>(sizes.axes.size());
    Shape split = at(result).shape;
    split.pop_back();
    Shape joined = split;
    Shape cropped = {sizes.batch};
    std::vector<int> order = {0};
    Slice crop{Shape(count + 2, 0), std::vector<std::int64_t>(count + 2, 1)};
    for (int i = 1; i <= count; ++i) {
      const Sizes::Axis& axis = sizes.axes[i - 1];
      split.push_back(axis.stride);
      order.insert(order.end(), {i, count + i});
      joined[i] = joined[i] * axis.stride;
      crop.starts[i] = axis.before % axis.stride;
      cropped.push_back(axis.output);
    }
    order.push_back(2 * count + 1);
    for (Shape* shape : {&split, &joined, &cropped}) {
      shape->push_back(sizes.filters);
    }

    result = transposed(view(Reshape{}, result, split), order);
    return view(crop, view(Reshape{}, result, joined), cropped);
  }

  std::int64_t most_filters_;
};

}  // namespace

Graph split_phases(Graph graph, std::int64_t most_filters) {
  if (std::ranges::none_of(graph.nodes, is_transposed)) {
    return graph;
  }
  PhaseSplitter splitter(most_filters);
  return rebuild(std::move(graph), [&](NodeId, Node node, std::vector<Node>& nodes) {
    return splitter.add(std::move(node), nodes);
  });
}

}  // namespace braze::graph
