// Tensor cores load a convolution's operand in aligned runs of channels, which a picture's three
// cannot fill. So the taps along the last axes are copied side by side, and count as channels
// (im2col). The padding of both operands is zeros, so nothing outside a window reaches its result.
#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"
#include "graph/shape.h"

namespace braze::graph {
namespace {

using sym::Expr;
using Sizes = ConvolutionSizes<Expr>;

constexpr std::int64_t run_bytes = 16;

/// The copy may be so many times the size of the operand or of the result, whichever is larger.
/// Beyond that, writing and reading it takes longer than the convolution.
constexpr std::int64_t largest_growth = 2;

std::int64_t run_channels(DType type) {
  return run_bytes / static_cast<std::int64_t>(size_of(type));
}

/// Longer lines are padded to pairs of runs, since a tensor map loads whole 32-byte sectors
/// fastest.
Expr in_whole_runs(const Expr& channels, DType type) {
  const std::int64_t run =
      run_channels(type) * (less_equal(channels, run_channels(type)) == 1 ? 1 : 2);
  return ceil_div(channels, run) * run;
}

/// How many of the last axes to unfold: the most for which the copy stays small.
int axes_to_unfold(const Sizes& sizes, DType type) {
  if (sizes.transposed || sizes.groups != 1 || less(sizes.channels, run_channels(type)) != 1) {
    return 0;
  }

  // All are for one pixel of the result.
  const Expr pixels = sizes.product(&Sizes::Axis::stride);
  const Expr room = largest_growth * max(sizes.filters, pixels * sizes.channels);
  Expr channels = sizes.channels;
  Expr rows = pixels;

  int best = 0;
  for (int count = 1; count <= std::ssize(sizes.axes); ++count) {
    const Sizes::Axis& axis = sizes.axes.end()[-count];
    channels = channels * axis.kernel;
    rows = rows / axis.stride;
    const bool fits =
        both(less(0, channels), less_equal(rows * in_whole_runs(channels, type), room)) == 1;
    best = fits ? count : best;
  }
  return best;
}

/// Whether there are channels for a run, but not for whole ones. Tensor cores would then get
/// single elements, which takes longer than a padded copy does, unless reading x once is most of
/// the work.
bool has_broken_runs(const Sizes& sizes, DType type) {
  return !sizes.transposed && sizes.groups == 1 && sizes.channels.constant() > run_channels(type) &&
         divisible(sizes.channels, run_channels(type)) == 0 &&
         less_equal(sizes.channels, sizes.filters * sizes.product(&Sizes::Axis::kernel)) == 1;
}

class Unfolder : Appender {
 public:
  explicit Unfolder(std::span<const DType> types) : types_(types) {}

  NodeId add(Node node, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    if (node.as<Convolution>() != nullptr &&
        std::ranges::count(types_, at(node.operands[0]).type) != 0) {
      unfold(node);
    }
    return append(std::move(node));
  }

 private:
  void unfold(Node& node) {
    NodeId x = node.operands[0];
    const Sizes sizes = convolution_sizes(node, at(x).shape, at(node.operands[1]).shape);
    const int count = axes_to_unfold(sizes, at(x).type);
    if (count == 0) {
      if (has_broken_runs(sizes, at(x).type)) {
        node.operands = {padded(x), padded(node.operands[1])};
      }
      return;
    }

    // The copy keeps the order in which a window's elements lie in memory.
    const auto* transpose = at(x).as<Transpose>();
    const int last = static_cast<int>(sizes.axes.size());
    const bool is_planar = transpose != nullptr && transpose->permutation.back() != last + 1;

    auto& convolution = std::get<Convolution>(node.operation);
    const int first = last + 1 - count;
    std::vector<int> taps;
    for (int axis = last; axis >= first; --axis) {
      x = windows_along(x, axis, sizes.axes[axis - 1]);
      taps.insert(taps.begin(), 2 * axis - first + 1);
      convolution.strides[axis - 1] = convolution.dilations[axis - 1] = 1;
      convolution.before[axis - 1] = 0;
    }

    const NodeId weights = as_channels(node.operands[1], axis_range(first, last + 1), is_planar);
    Shape shape = at(weights).shape;
    shape.insert(shape.end() - 1, count, 1);
    node.operands = {as_channels(x, taps, is_planar), view(Reshape{}, weights, shape)};
  }

  /// With its last axis in whole runs.
  NodeId padded(NodeId id) {
    const Expr channels = at(id).shape.back();
    return with_zeros(id, static_cast<int>(at(id).shape.size()) - 1, 0,
                      in_whole_runs(channels, at(id).type) - channels);
  }

  /// The axis becomes two: the windows, and the taps of each.
  NodeId windows_along(NodeId x, int axis, const Sizes::Axis& window) {
    const auto& [input, output, kernel, stride, dilation, before] = window;
    const Expr reach = max((output - 1) * stride + (kernel - 1) * dilation + 1, 0);
    x = with_zeros(x, axis, max(before, 0), max(reach - before - input, 0));

    Shape shape = at(x).shape;
    Slice read{Shape(shape.size(), 0), std::vector<std::int64_t>(shape.size(), 1)};
    read.starts[axis] = max(-before, 0);
    shape[axis] = reach;
    x = view(read, x, shape);

    const Shape grid = {output, kernel};
    const auto integer = [&](Operation operation, std::vector<NodeId> operands = {}) {
      return append({std::move(operation), std::move(operands), i64, grid});
    };
    const auto steps = [&](int along, const Expr& size) {
      return integer(Pointwise{ScalarOp::mul}, {integer(Iota{along}), integer(Size{size})});
    };
    const NodeId indices =
        integer(Pointwise{ScalarOp::add}, {steps(0, stride), steps(1, dilation)});
    shape[axis] = kernel;
    shape.insert(shape.begin() + axis, output);
    return append({Gather{axis}, {x, indices}, at(x).type, shape});
  }

  /// Joins these axes to the last one, and pads that to whole runs.
  NodeId as_channels(NodeId id, const std::vector<int>& taps, bool is_planar) {
    const int last = static_cast<int>(at(id).shape.size()) - 1;
    std::vector<int> order = axis_range(0, last + 1);
    std::erase_if(order, [&](int axis) { return std::ranges::count(taps, axis) != 0; });
    const std::size_t kept = order.size() - 1;
    order.insert(order.end() - (is_planar ? 0 : 1), taps.begin(), taps.end());

    id = transposed(id, order);
    Shape shape = at(id).shape;
    const Expr channels = sym::product(std::span(shape).subspan(kept));
    shape.resize(kept);
    shape.push_back(channels);
    return padded(view(Reshape{}, id, shape));
  }

  std::span<const DType> types_;
};

}  // namespace

Graph unfold_thin_convolutions(Graph graph, std::span<const DType> types) {
  if (types.empty() || std::ranges::none_of(graph.nodes, &Node::as<Convolution>)) {
    return graph;
  }
  Unfolder unfolder(types);
  return rebuild(std::move(graph), [&](NodeId, Node node, std::vector<Node>& nodes) {
    return unfolder.add(std::move(node), nodes);
  });
}

}  // namespace braze::graph
