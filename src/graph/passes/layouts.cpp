// A node's *twin* has the same elements with axis 1, the channels, moved to the end. A node that
// reads a convolution's result, or another such node, is computed as its twin and transposed back.
// Where the next node wants the twin too, that transpose is dead. A reshape may split the channels
// into several axes, as a shuffle or split attention does, and those then move together.
//
// A group norm first reshapes its operand to [batch, groups, ...], which may have no twin. Its work
// is done in the shape from before that, which is *ungrouped*.
#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/dtype.h"
#include "base/overloaded.h"
#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"
#include "graph/shape.h"

namespace braze::graph {
namespace {

/// What a twin has for each axis, if the channels are split into so many axes.
template <typename T>
std::vector<T> in_twin(std::vector<T> axes, int channels) {
  std::rotate(axes.begin() + 1, axes.begin() + 1 + channels, axes.end());
  return axes;
}

/// For each axis, where it is in the twin. This is also the permutation from the twin back.
std::vector<int> twin_axes(const Node& node, int channels = 1) {
  const int rank = static_cast<int>(node.shape.size());
  return in_twin(axis_range(0, rank), rank - 1 - channels);
}

/// How many axes of channels a reshape has, if it changes only the channels or only the space.
std::optional<int> channels_after(const Shape& reshaped, const Shape& operand, int channels) {
  const auto space = std::ssize(operand) - 1 - channels;
  if (space < 1 || reshaped[0] != operand[0]) {
    return std::nullopt;
  }
  if (std::ssize(reshaped) > 1 + channels &&
      std::equal(operand.begin(), operand.end() - space, reshaped.begin())) {
    return channels;
  }
  if (std::ssize(reshaped) > 1 + space &&
      std::equal(operand.rbegin(), operand.rbegin() + space, reshaped.rbegin())) {
    return std::ssize(reshaped) - 1 - space;
  }
  return std::nullopt;
}

/// What gives the node's twin from those of its operands, a gather's indices aside.
std::optional<Operation> twin_operation(const Node& node, const Node& operand, int channels = 1) {
  using Result = std::optional<Operation>;
  const auto moved = [&](int axis) { return twin_axes(node, channels)[axis]; };
  return match(
      node.operation, [](const Pointwise& same) -> Result { return same; },
      [](const Broadcast& same) -> Result { return same; },
      [&](const Reshape& same) {
        return channels_after(node.shape, operand.shape, channels) ? Result(same) : std::nullopt;
      },
      [&](Transpose shuffle) -> Result {
        std::vector<int>& order = shuffle.permutation;
        const auto space = order.begin() + 1 + channels;
        if (channels == 1 || order[0] != 0 ||
            std::vector(space, order.end()) !=
                axis_range(1 + channels, static_cast<int>(order.size()))) {
          return std::nullopt;
        }
        std::ranges::transform(order, order.begin(), moved);
        return Transpose{in_twin(order, channels)};
      },
      [&](const Slice& slice) -> Result {
        return Slice{in_twin(slice.starts, channels), in_twin(slice.steps, channels)};
      },
      [&](const Concat& concat) -> Result { return Concat{moved(concat.axis)}; },
      [&](const Gather& gather) {
        return gather.axis > channels ? Result(Gather{gather.axis - channels}) : std::nullopt;
      },
      [&](Reduce reduce) -> Result {
        std::ranges::transform(reduce.axes, reduce.axes.begin(), moved);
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

/// The operands that have twins if the node has: all but a gather's indices.
std::span<const NodeId> data_of(const Node& node) {
  return std::span(node.operands).first(node.as<Gather>() != nullptr ? 1 : node.operands.size());
}

/// For each node, whether its twin would reach a convolution or a window, or else a gather whose
/// result the model wants with the channels last, as when it resizes its position embeddings.
std::vector<bool> find_wanted(const Graph& graph) {
  std::vector<bool> wanted(graph.nodes.size());
  std::vector<bool> ends_last(graph.nodes.size());
  for (auto id = static_cast<NodeId>(wanted.size()); id-- > 0;) {
    const Node& node = graph[id];
    if (node.shape.size() < 3 || node.operands.empty()) {
      continue;
    }
    if (slides(node) && moves_channels_last(graph[node.operands[0]])) {
      wanted[graph[node.operands[0]].operands[0]] = true;
    } else if (moves_channels_last(node)) {
      ends_last[node.operands[0]] = true;
    } else if ((wanted[id] || ends_last[id]) && twin_operation(node, graph[node.operands[0]])) {
      std::vector<bool>& marks = wanted[id] || node.as<Gather>() != nullptr ? wanted : ends_last;
      std::ranges::for_each(data_of(node), [&](NodeId operand) { marks[operand] = true; });
    }
  }
  return wanted;
}

/// Whether the view is [batch, groups of whole channels, ...].
bool groups_channels(const Node& view, const Node& operand) {
  return view.as<Reshape>() != nullptr && view.shape[0] == operand.shape[0] &&
         view.shape[1].constant() > 0 && view.shape[1].constant() < operand.shape[1].constant() &&
         divisible(operand.shape[1], view.shape[1]) == 1;
}

/// [batch, channels, 1...].
Shape one_pixel(const sym::Expr& batch, const sym::Expr& channels, std::size_t rank) {
  Shape shape = {batch, channels};
  shape.resize(rank, 1);
  return shape;
}

class Carrier : Appender {
 public:
  explicit Carrier(bool masks_lanes) : masks_lanes_(masks_lanes) {}

  NodeId add(Node node, bool is_wanted, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    const bool was_last = !node.is_anchor() && std::ranges::any_of(node.operands, [&](NodeId id) {
      return known(id).was_last;
    });
    const bool has_slid =
        slides(node) ||
        (node.as<Pointwise>() != nullptr &&
         std::ranges::any_of(node.operands, [&](NodeId id) { return known(id).has_slid; }));
    const NodeId id =
        node.shape.size() < 3 ? append(std::move(node)) : place(std::move(node), is_wanted);
    known(id).was_last = known(id).was_last || was_last;
    known(id).has_slid = has_slid;
    return id;
  }

 private:
  struct Known {
    std::optional<NodeId> twin;
    /// The axes that move in it.
    int channels = 1;
    /// Whether the node is computed as its twin.
    bool is_carried = false;
    /// Whether it is made from data that had its channels last, by whatever views.
    bool was_last = false;
    /// Whether it is the result of a convolution or a Window, or pointwise work on one.
    bool has_slid = false;
    /// The carried node whose channels this one groups.
    std::optional<NodeId> ungrouped = std::nullopt;
  };

  NodeId place(Node node, bool is_wanted) {
    if (const std::optional<NodeId> id = place_grouped(node)) {
      return *id;
    }
    if (suits_planes(node)) {
      return in_planes(std::move(node));
    }
    if (transposes_by(node, twin_axes(node))) {
      const NodeId twin = node.operands[0];
      if (planes_.contains(twin)) {
        return at(twin).operands[0];
      }
      // A model's own transpose is left where it is, unless a convolution will undo it.
      const NodeId id =
          is_wanted || known(twin).has_slid ? transposed_back(twin, node) : append(std::move(node));
      known(id).was_last = true;
      return id;
    }

    return carried(std::move(node));
  }

  /// As its twin, if it follows a node that is computed so.
  NodeId carried(Node node) {
    const std::span<const NodeId> data = data_of(node);
    const auto leader = std::ranges::find_if(data, [&](NodeId id) { return known(id).is_carried; });
    const int channels = leader != data.end() ? known(*leader).channels : 0;
    const std::optional<Operation> operation =
        channels != 0 ? twin_operation(node, at(node.operands[0]), channels) : std::nullopt;
    if (!operation) {
      return append(std::move(node));
    }

    const int own = node.as<Reshape>() != nullptr
                        ? *channels_after(node.shape, at(*leader).shape, channels)
                        : channels;
    Node twin = {*operation, node.operands, node.type, in_twin(node.shape, own)};
    for (std::size_t i = 0; i < data.size(); ++i) {
      twin.operands[i] = twin_of(twin.operands[i], channels);
    }
    return transposed_back(append(std::move(twin)), node, own);
  }

  /// Nothing unless the node groups channels, or works on whole groups.
  std::optional<NodeId> place_grouped(const Node& node) {
    std::optional<NodeId> source;
    for (const NodeId operand : node.operands) {
      source = source ? source : known(operand).ungrouped;
    }
    if (node.as<Reshape>() != nullptr) {
      const NodeId x = source.value_or(node.operands[0]);
      if (known(x).is_carried && known(x).channels == 1 && groups_channels(node, at(x))) {
        return grouped(x, node.shape);
      }
      return source ? std::optional(place({Reshape{}, {x}, node.type, node.shape}, false))
                    : std::nullopt;
    }
    if (!source) {
      return std::nullopt;
    }

    if (const auto* reduce = node.as<Reduce>();
        reduce != nullptr && !is_narrow_float(node.type) &&
        reduce->axes == axis_range(2, static_cast<int>(node.shape.size()))) {
      return view(Reshape{}, reduce_groups(*source, *reduce, node.shape[1]), node.shape);
    }
    if (node.as<Pointwise>() == nullptr) {
      return std::nullopt;
    }

    Node work = {node.operation, {}, node.type, at(*source).shape};
    for (const NodeId operand : node.operands) {
      const std::optional<NodeId> id = ungrouped(operand, work.shape);
      if (!id) {
        return std::nullopt;
      }
      work.operands.push_back(*id);
    }
    return grouped(place(std::move(work), false), node.shape);
  }

  NodeId grouped(NodeId x, Shape shape) {
    const NodeId id = carried({Reshape{}, {x}, at(x).type, std::move(shape)});
    known(id).ungrouped = x;
    return id;
  }

  /// The node in that shape, if it groups a node of it or has one value in each group.
  std::optional<NodeId> ungrouped(NodeId id, const Shape& shape) {
    if (const std::optional<NodeId> x = known(id).ungrouped) {
      return at(*x).shape == shape ? x : std::nullopt;
    }
    if (at(id).as<Fill>() != nullptr) {
      return view(Reshape{}, id, shape);
    }
    if (at(id).as<Broadcast>() == nullptr) {
      return std::nullopt;
    }

    NodeId values = at(id).operands[0];
    const Shape small = at(values).shape;
    if (small != one_pixel(small[0], small[1], small.size())) {
      return std::nullopt;
    }
    const sym::Expr channels = small[1] == 1 ? 1 : shape[1];
    values = view(Reshape{}, values, {small[0], small[1], 1});
    values = view(Broadcast{}, values, {small[0], small[1], channels / small[1]});
    return view(Broadcast{}, view(Reshape{}, values, one_pixel(small[0], channels, shape.size())),
                shape);
  }

  /// First over the pixels, with vectors along the channels, and then over each group's channels.
  /// One group is one row.
  NodeId reduce_groups(NodeId x, Reduce reduce, const sym::Expr& groups) {
    const Node whole = at(x);
    const bool is_one = groups == 1;
    reduce.axes = axis_range(is_one ? 1 : 2, static_cast<int>(whole.shape.size()));
    const Shape shape = one_pixel(whole.shape[0], is_one ? 1 : whole.shape[1], whole.shape.size());
    x = place({reduce, {x}, whole.type, shape}, false);

    reduce.axes = {2};
    x = view(Reshape{}, x, {shape[0], groups, shape[1] / groups});
    return view(reduce, x, {shape[0], groups, 1});
  }

  /// Vectors along a transposed window would need other taps in each lane, and the permutations of
  /// any depend on the padding, unless its lanes can be masked.
  bool suits_planes(const Node& node) {
    const auto* window = node.as<Window>();
    return window != nullptr && !window->transposed &&
           (masks_lanes_ || window->before.back().constant()) &&
           moves_channels_last(at(node.operands[0])) &&
           !known(at(node.operands[0]).operands[0]).was_last &&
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

  NodeId transposed_back(NodeId twin, const Node& like, int channels = 1) {
    const NodeId id = append({Transpose{twin_axes(like, channels)}, {twin}, like.type, like.shape});
    known(id) = {.twin = twin, .channels = channels, .is_carried = true};
    return id;
  }

  /// What is broadcast is transposed first, while it is small enough to fold.
  NodeId twin_of(NodeId id, int channels) {
    if (known(id).twin && known(id).channels == channels) {
      return *known(id).twin;
    }
    Node twin = at(id);
    twin.shape = in_twin(twin.shape, channels);
    if (twin.as<Broadcast>() != nullptr) {
      twin.operands = {twin_of(twin.operands[0], channels)};
    } else {
      twin.operation =
          Transpose{in_twin(axis_range(0, static_cast<int>(twin.shape.size())), channels)};
      twin.operands = {id};
    }
    const NodeId made = append(std::move(twin));
    if (!known(id).twin) {
      known(id).twin = made;
      known(id).channels = channels;
    }
    return made;
  }

  std::vector<Known> known_;
  bool masks_lanes_;
  /// The transposes that stand for windows over planes.
  std::unordered_set<NodeId> planes_;
};

}  // namespace

Graph carry_layouts(Graph graph, bool masks_lanes) {
  const std::vector<bool> wanted = find_wanted(graph);
  if (std::ranges::none_of(graph.nodes, slides) && std::ranges::count(wanted, true) == 0) {
    return graph;
  }
  Carrier carrier(masks_lanes);
  return rebuild(std::move(graph), [&](NodeId id, Node node, std::vector<Node>& nodes) {
    return carrier.add(std::move(node), wanted[id], nodes);
  });
}

}  // namespace braze::graph
