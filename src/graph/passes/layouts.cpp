// A node's *twin* has the same elements with axis 1, the channels, moved to the end. A node that
// reads a convolution's result, or another such node, is computed as its twin and transposed back.
// Where the next node wants the twin too, that transpose is dead.
//
// What follows a model's own transpose of the channels stays as it is, and also gets a twin, which
// is dead unless a convolution comes to need it.
#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/overloaded.h"
#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"
#include "graph/shape.h"

namespace braze::graph {
namespace {

/// For each axis, where it is in the twin. This is also the permutation from the twin back.
std::vector<int> twin_axes(const Node& node) {
  return channels_second(axis_range(0, static_cast<int>(node.shape.size())));
}

/// What gives the node's twin from those of its operands, a gather's indices aside.
std::optional<Operation> twin_operation(const Node& node, const Node& operand) {
  using Result = std::optional<Operation>;
  const std::vector<int> axes = twin_axes(node);
  return match(
      node.operation, [](const Pointwise& same) -> Result { return same; },
      [](const Broadcast& same) -> Result { return same; },
      [&](const Reshape& same) {
        const bool keeps_channels =
            node.shape[0] == operand.shape[0] && node.shape[1] == operand.shape[1];
        return keeps_channels ? Result(same) : std::nullopt;
      },
      [](const Slice& slice) -> Result {
        return Slice{channels_last(slice.starts), channels_last(slice.steps)};
      },
      [&](const Concat& concat) -> Result { return Concat{axes[concat.axis]}; },
      [](const Gather& gather) {
        return gather.axis > 1 ? Result(Gather{gather.axis - 1}) : std::nullopt;
      },
      [&](Reduce reduce) -> Result {
        std::ranges::transform(reduce.axes, reduce.axes.begin(), [&](int i) { return axes[i]; });
        std::ranges::sort(reduce.axes);
        return reduce;
      },
      [](const auto&) -> Result { return std::nullopt; });
}

bool transposes_by(const Node& node, const std::vector<int>& permutation) {
  return node.as<Transpose>() != nullptr && node.as<Transpose>()->permutation == permutation;
}

bool moves_channels_last(const Node& node) {
  return transposes_by(node, channels_last(axis_range(0, static_cast<int>(node.shape.size()))));
}

class Carrier : Appender {
 public:
  NodeId add(Node node, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    const bool was_last = !node.is_anchor() && std::ranges::any_of(node.operands, [&](NodeId id) {
      return known(id).was_last;
    });
    const bool has_slid =
        slides(node) ||
        (node.as<Pointwise>() != nullptr &&
         std::ranges::any_of(node.operands, [&](NodeId id) { return known(id).has_slid; }));
    const NodeId id = node.shape.size() < 3 ? append(std::move(node)) : place(std::move(node));
    known(id).was_last = known(id).was_last || was_last;
    known(id).has_slid = has_slid;
    return id;
  }

 private:
  struct Known {
    std::optional<NodeId> twin;
    /// Whether the twin needs no transpose.
    bool lies_last = false;
    /// Whether the node is computed as its twin.
    bool is_carried = false;
    /// Whether it is made from data that lay so, by whatever views.
    bool was_last = false;
    /// Whether it is the result of a convolution or a Window, or pointwise work on one.
    bool has_slid = false;
  };

  NodeId place(Node node) {
    if (suits_planes(node)) {
      return in_planes(std::move(node));
    }
    if (transposes_by(node, twin_axes(node))) {
      const NodeId twin = node.operands[0];
      if (planes_.contains(twin)) {
        return at(twin).operands[0];
      }
      return with_twin(std::move(node), twin, known(twin).has_slid);
    }

    const std::span data(node.operands.data(),
                         node.as<Gather>() != nullptr ? 1 : node.operands.size());
    const auto any_has = [&](bool Known::* property) {
      return std::ranges::any_of(data, [&](NodeId id) { return known(id).*property; });
    };
    const std::optional<Operation> operation =
        any_has(&Known::lies_last) ? twin_operation(node, at(node.operands[0])) : std::nullopt;
    if (!operation) {
      return append(std::move(node));
    }

    Node twin = {*operation, node.operands, node.type, channels_last(node.shape)};
    for (std::size_t i = 0; i < data.size(); ++i) {
      twin.operands[i] = twin_of(twin.operands[i]);
    }
    const NodeId id = append(std::move(twin));
    const bool is_carried = any_has(&Known::is_carried);
    if (is_carried) {
      node = {Transpose{twin_axes(node)}, {id}, node.type, node.shape};
    }
    return with_twin(std::move(node), id, is_carried);
  }

  /// Vectors along a transposed window would need other taps in each lane.
  bool suits_planes(const Node& node) {
    const auto* window = node.as<Window>();
    return window != nullptr && !window->transposed && moves_channels_last(at(node.operands[0])) &&
           !known(node.operands[0]).was_last &&
           (node.operands.size() == 1 || at(node.operands[1]).shape[0] == 1);
  }

  NodeId in_planes(Node window) {
    const auto as_planes = [](Shape shape) {
      shape.front() = shape.front() * std::exchange(shape.back(), 1);
      return shape;
    };
    const std::vector<int> axes = axis_range(0, static_cast<int>(window.shape.size()));
    for (NodeId& id : window.operands) {
      const Node operand = at(id);
      id = append(
          {Transpose{channels_second(axes)}, {id}, operand.type, channels_second(operand.shape)});
      id = append({Reshape{}, {id}, operand.type, as_planes(operand.shape)});
    }

    const DType type = window.type;
    const Shape shape = std::exchange(window.shape, as_planes(window.shape));
    const NodeId result =
        append({Reshape{}, {append(std::move(window))}, type, channels_second(shape)});
    return *planes_.insert(append({Transpose{channels_last(axes)}, {result}, type, shape})).first;
  }

  Known& known(NodeId id) {
    known_.resize(nodes_->size());
    return known_[id];
  }

  NodeId with_twin(Node node, NodeId twin, bool is_carried) {
    const NodeId id = append(std::move(node));
    known(id) = {.twin = twin, .lies_last = true, .is_carried = is_carried, .was_last = true};
    return id;
  }

  /// What is broadcast is transposed first, while it is small enough to fold.
  NodeId twin_of(NodeId id) {
    if (!known(id).twin) {
      Node twin = at(id);
      twin.shape = channels_last(twin.shape);
      if (twin.as<Broadcast>() != nullptr) {
        twin.operands = {twin_of(twin.operands[0])};
      } else {
        twin.operation =
            Transpose{channels_last(axis_range(0, static_cast<int>(twin.shape.size())))};
        twin.operands = {id};
      }
      const NodeId made = append(std::move(twin));
      known(id).twin = made;
    }
    return *known(id).twin;
  }

  std::vector<Known> known_;
  /// The transposes that stand for windows over planes.
  std::unordered_set<NodeId> planes_;
};

}  // namespace

Graph carry_layouts(Graph graph) {
  if (std::ranges::none_of(graph.nodes, slides)) {
    return graph;
  }
  Carrier carrier;
  return rebuild(std::move(graph), [&](NodeId, Node node, std::vector<Node>& nodes) {
    return carrier.add(std::move(node), nodes);
  });
}

}  // namespace braze::graph
