#include "fusion/joins.h"

#include <algorithm>

#include "graph/strided.h"

namespace braze::fusion {
namespace {

using graph::NodeId;
using graph::Strided;
using sym::Expr;

/// The view that gives back the operand of a reshape or a transpose.
graph::Node inverse_of(const graph::Node& view, const graph::Node& operand) {
  graph::Node inverse{graph::Reshape{}, {}, operand.type, operand.shape};
  if (const auto* transpose = view.as<graph::Transpose>()) {
    std::vector<int> axes(transpose->permutation.size());
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      axes[transpose->permutation[axis]] = axis;
    }
    inverse.operation = graph::Transpose{axes};
  }
  return inverse;
}

class JoinFinder {
 public:
  JoinFinder(const graph::Graph& graph, const std::vector<std::optional<NodeId>>& users)
      : graph_(graph), users_(users) {}

  std::optional<Join> run(NodeId whole) && {
    if (!add(whole, Strided::dense(graph_[whole].shape)) || parts_.size() < 2) {
      return std::nullopt;
    }
    return Join{whole, std::move(parts_)};
  }

 private:
  /// Adds the results that the node consists of. `place` is where it lies in the whole.
  bool add(NodeId id, const Strided& place) {
    const graph::Node& node = graph_[id];
    const auto add_operand = [&](NodeId operand, const graph::Node& view) {
      const std::optional<Strided> own = place.through(view, node.shape);
      return users_[operand] == id && own && add(operand, *own);
    };

    if (node.as<graph::Reshape>() != nullptr || node.as<graph::Transpose>() != nullptr) {
      return add_operand(node.operands[0], inverse_of(node, graph_[node.operands[0]]));
    }
    if (const auto* concat = node.as<graph::Concat>()) {
      graph::Slice slice = {std::vector<Expr>(node.shape.size(), 0),
                            std::vector<std::int64_t>(node.shape.size(), 1)};
      return std::ranges::all_of(node.operands, [&](NodeId operand) {
        const graph::Node view{slice, {}, node.type, graph_[operand].shape};
        slice.starts[concat->axis] = slice.starts[concat->axis] + view.shape[concat->axis];
        return add_operand(operand, view);
      });
    }
    return node.as<graph::Result>() != nullptr && add_result(id, place);
  }

  bool add_result(NodeId id, const Strided& place) {
    const auto* attention = graph_[graph_[id].operands[0]].as<graph::Attention>();
    const int index = graph_[id].as<graph::Result>()->index;
    if (attention == nullptr || index >= std::ssize(attention->operation->layout.results)) {
      return false;
    }

    std::vector<Expr> strides;
    for (std::size_t axis = 0; axis < place.axes.size(); ++axis) {
      const Strided::Axis runs = place.runs(axis);
      if (runs.size() > 1) {
        return false;
      }
      strides.push_back(runs.empty() ? 0 : runs[0].stride);
    }

    const graph::HeadMatrix& own = attention->operation->layout.results[index];
    const bool has_heads_inside = own.row != own.size;
    parts_.push_back({id,
                      {index, own.size, place.first, strides[0], strides[has_heads_inside ? 2 : 1],
                       strides[has_heads_inside ? 1 : 2]}});
    return strides[3] == 1;
  }

  const graph::Graph& graph_;
  const std::vector<std::optional<NodeId>>& users_;
  std::vector<Join::Part> parts_;
};

}  // namespace

std::optional<Join> find_join(const graph::Graph& graph,
                              const std::vector<std::optional<NodeId>>& users, NodeId whole) {
  return JoinFinder(graph, users).run(whole);
}

}  // namespace braze::fusion
