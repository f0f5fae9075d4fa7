#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <unordered_map>

#include "base/private_copy.h"
#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"
#include "graph/shape.h"
#include "graph/views.h"

namespace braze::graph {
namespace {

using Reals = std::vector<double>;

/// What a chain of nodes does to each filter of a convolution: y * scale + shift.
struct Affine {
  Reals scale;
  Reals shift;
};

/// The node's value along its last axis, if it is a constant that varies along no other.
std::optional<Reals> per_filter(const Graph& graph, NodeId id, std::int64_t filters) {
  const Node& node =
      graph[id].as<Broadcast>() != nullptr ? graph[graph[id].operands[0]] : graph[id];
  if (const auto* fill = node.as<Fill>()) {
    return Reals(filters, fill->value.as_double());
  }
  const auto* constant = node.as<Constant>();
  if (constant == nullptr || constant_count(node.shape) != filters ||
      node.shape.back() != filters) {
    return std::nullopt;
  }

  Reals values;
  for (std::size_t at = 0; at < constant->data.bytes.size(); at += size_of(node.type)) {
    values.push_back(Scalar::load(node.type, &constant->data.bytes[at]).as_double());
  }
  return values;
}

/// Whether the node is one more such step after `before`.
bool extend(Affine& affine, const Graph& graph, NodeId id, NodeId before) {
  using enum ScalarOp;
  const Node& node = graph[id];
  const ScalarOp op = node.as<Pointwise>()->op;
  const bool is_first = node.operands[0] == before;
  if (op != add && op != mul && !(is_first && (op == sub || op == div))) {
    return false;
  }
  const auto values = per_filter(graph, node.operands[is_first ? 1 : 0], std::ssize(affine.scale));
  if (!values) {
    return false;
  }

  for (std::size_t i = 0; i < values->size(); ++i) {
    const double value = (*values)[i];
    const double factor = op == mul ? value : op == div ? 1 / value : 1;
    affine.scale[i] *= factor;
    affine.shift[i] = affine.shift[i] * factor + (op == add ? value : op == sub ? -value : 0);
  }
  return true;
}

/// The nodes after a convolution whose work can go into its weights.
struct Row {
  Affine affine;
  /// In order, each with the operand that leads to the convolution.
  std::vector<std::pair<NodeId, int>> nodes = {};
};

/// Whether the node is its first operand with zeros after each row.
bool pads_rows(const Node& node, const std::vector<Node>& nodes) {
  const auto* concat = node.as<Concat>();
  if (concat == nullptr || concat->axis + 1 != std::ssize(node.shape) ||
      node.operands.size() != 2) {
    return false;
  }
  const auto* fill = nodes[node.operands[1]].as<Fill>();
  return fill != nullptr && fill->value.bits() == 0;
}

/// Whether the node is a constant, or some of its elements in an order that no call changes,
/// perhaps padded.
bool views_constant(const Node& node, const std::vector<Node>& nodes) {
  if ((!is_view(node) && !pads_rows(node, nodes)) || node.as<Broadcast>() != nullptr) {
    return node.as<Constant>() != nullptr;
  }
  const auto* slice = node.as<Slice>();
  return constant_sizes(node.shape) && (slice == nullptr || constant_sizes(slice->starts)) &&
         views_constant(nodes[node.operands[0]], nodes);
}

/// Weights of 16 bits have too little range, and lose nothing by leaving the scale to the kernel
/// that adds the shift.
bool can_take_scales(const Node& weights, const Graph& graph) {
  return is_float(weights.type) && !is_narrow_float(weights.type) &&
         views_constant(weights, graph.nodes);
}

/// Whether it is a convolution, depthwise or not.
bool has_filters(const Node& node) {
  return slides(node) && node.operands.size() == 2;
}

/// For each convolution that has a scale to take in.
std::unordered_map<NodeId, Row> find_rows(const Graph& graph) {
  const std::vector<std::optional<NodeId>> users = sole_users(graph);
  std::unordered_map<NodeId, Row> rows;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph[id];
    if (!has_filters(node) || !can_take_scales(graph[node.operands[1]], graph) ||
        graph[node.operands[1]].type != node.type) {
      continue;
    }

    const std::int64_t filters = node.shape.back().value();
    Row row{{Reals(filters, 1), Reals(filters, 0)}};
    for (NodeId last = id; users[last]; last = *users[last]) {
      const Node& user = graph[*users[last]];
      if (user.as<Pointwise>() == nullptr || !extend(row.affine, graph, *users[last], last)) {
        break;
      }
      row.nodes.emplace_back(*users[last], user.operands[0] == last ? 0 : 1);
    }
    if (row.affine.scale != Reals(filters, 1)) {
      rows.emplace(id, std::move(row));
    }
  }
  return rows;
}

/// Along each axis of a view, how many elements there are and how many bytes apart they lie.
struct Walk {
  std::int64_t count;
  std::int64_t stride;
};

/// Returns the end of what it wrote.
template <std::size_t element>
char* copy_elements(char* to, const char* from, std::span<const Walk> axes) {
  const auto [count, stride] = axes.front();
  if (axes.size() > 1) {
    for (std::int64_t i = 0; i < count; ++i) {
      to = copy_elements<element>(to, from + i * stride, axes.subspan(1));
    }
    return to;
  }
  for (std::int64_t i = 0; i < count; ++i, to += element) {
    std::memcpy(to, from + i * stride, element);
  }
  return to;
}

/// The bytes of a constant's transpose or slice.
std::string viewed(const Node& view, const Node& constant) {
  const std::size_t element = size_of(view.type);
  const char* first = constant.as<Constant>()->data.bytes.data();
  std::vector<Walk> axes;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    const auto* slice = view.as<Slice>();
    const std::size_t source = slice != nullptr ? axis : view.as<Transpose>()->permutation[axis];
    const std::int64_t stride =
        sym::product(std::span(constant.shape).subspan(source + 1)).value() *
        static_cast<std::int64_t>(element);
    const std::int64_t count = view.shape[axis].value();
    first += slice != nullptr && count > 0 ? slice->starts[axis].value() * stride : 0;
    if (count != 1) {
      axes.push_back({count, slice != nullptr && count > 0 ? slice->steps[axis] * stride : stride});
    }
  }
  if (axes.empty()) {
    return {first, element};
  }

  std::string bytes(*constant_count(view.shape) * element, '\0');
  const auto copy = element == 1   ? copy_elements<1>
                    : element == 2 ? copy_elements<2>
                    : element == 4 ? copy_elements<4>
                                   : copy_elements<8>;
  copy(bytes.data(), first, axes);
  release_pages(constant.as<Constant>()->data);
  return bytes;
}

std::string with_padded_rows(const Node& padded, const Node& constant) {
  const std::string_view from = constant.as<Constant>()->data.bytes;
  const std::size_t row = constant.shape.back().value() * size_of(constant.type);
  const std::size_t pitch = padded.shape.back().value() * size_of(constant.type);

  std::string bytes(*constant_count(padded.shape) * size_of(constant.type), '\0');
  for (std::size_t i = 0; i * row < from.size(); ++i) {
    from.copy(&bytes[i * pitch], row, i * row);
  }
  return bytes;
}

/// The values as bytes. Nothing if a number overflows, or is too small to keep its digits.
std::optional<std::string> stored(const Reals& values, DType type) {
  std::string bytes(values.size() * size_of(type), '\0');
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Scalar value = Scalar::from_double(type, values[i]);
    if (values[i] != 0 &&
        !(type == f32 ? std::isnormal(static_cast<float>(values[i])) : std::isnormal(values[i]))) {
      return std::nullopt;
    }
    value.store(&bytes[i * size_of(type)]);
  }
  return bytes;
}

std::optional<std::string> scaled(const Node& weights, const Node& convolution,
                                  const Reals& scale) {
  const std::string_view bytes = weights.as<Constant>()->data.bytes;
  const std::size_t element = size_of(weights.type);
  Reals values(bytes.size() / element);

  // The weights are slabs, each of one filter or of a run of them along the last axis.
  const auto* dense = convolution.as<Convolution>();
  const std::size_t run = dense == nullptr || dense->transposed ? weights.shape.back().value() : 1;
  const std::size_t slab = values.size() / (scale.size() / run);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = Scalar::load(weights.type, &bytes[i * element]).as_double() *
                scale[i / slab * run + i % run];
  }
  release_pages(weights.as<Constant>()->data);
  return stored(values, weights.type);
}

bool has_one_tap(const ConvolutionSizes<sym::Expr>& sizes) {
  return sizes.groups == 1 && std::ranges::all_of(sizes.axes, [](const auto& axis) {
           return axis.kernel == 1 && axis.stride == 1 && axis.before == 0 &&
                  axis.input == axis.output;
         });
}

class Folder : Appender {
 public:
  explicit Folder(const Graph& graph) : rows_(find_rows(graph)) {}

  NodeId add(NodeId id, Node node, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    if (has_filters(node)) {
      node.operands[1] = laid_out(node.operands[1]);
      if (const auto row = rows_.extract(id)) {
        node.operands[1] = fold_scales(node, row.mapped());
      }
    }
    if (slides(node)) {
      return node.as<Window>() != nullptr ? with_own_padding(std::move(node))
                                          : as_matmul_if_possible(std::move(node));
    }

    const auto folded = folded_.extract(id);
    if (!folded) {
      return append(std::move(node));
    }
    const auto& [operand, shift] = folded.mapped();
    if (!shift) {
      return node.operands[operand];
    }
    const NodeId bias = append({Broadcast{}, {*shift}, node.type, node.shape});
    return append(
        {Pointwise{ScalarOp::add}, {node.operands[operand], bias}, node.type, node.shape});
  }

 private:
  /// A node whose work has gone into the weights. The last of its chain adds the shift.
  struct Folded {
    /// The operand that leads to the convolution.
    int operand;
    std::optional<NodeId> shift = std::nullopt;
  };

  NodeId constant(std::string bytes, DType type, Shape shape) {
    return append({Constant{SharedBytes::own(std::move(bytes))}, {}, type, std::move(shape)});
  }

  NodeId laid_out(NodeId id) {
    const Node weights = at(id);
    if (weights.as<Constant>() != nullptr || !views_constant(weights, *nodes_)) {
      return id;
    }
    if (!laid_out_.contains(id)) {
      const Node source = at(laid_out(weights.operands[0]));
      laid_out_[id] = weights.as<Reshape>() != nullptr
                          ? append({source.operation, {}, weights.type, weights.shape})
                          : constant(is_view(weights) ? viewed(weights, source)
                                                      : with_padded_rows(weights, source),
                                     weights.type, weights.shape);
    }
    return laid_out_[id];
  }

  /// Gives the weights to use.
  NodeId fold_scales(const Node& convolution, const Row& row) {
    const Node weights = at(convolution.operands[1]);
    auto bytes = scaled(weights, convolution, row.affine.scale);
    auto shift = stored(row.affine.shift, weights.type);
    if (!bytes || !shift) {
      return convolution.operands[1];
    }

    for (const auto& [id, operand] : row.nodes) {
      folded_[id] = {operand};
    }
    folded_[row.nodes.back().first].shift =
        constant(std::move(*shift), weights.type,
                 with_rank({convolution.shape.back()}, weights.shape.size()));
    return constant(std::move(*bytes), weights.type, weights.shape);
  }

  /// Margins that a window's own padding can stand for need not be stored.
  NodeId with_own_padding(Node node) {
    auto& window = std::get<Window>(node.operation);
    while (!window.transposed && at(node.operands[0]).as<Concat>() != nullptr) {
      const Node& joined = at(node.operands[0]);
      const auto is_margin = [&](NodeId id) {
        const Fill* fill = at(id).as<Fill>();
        return fill != nullptr && fill->value == identity_of(window.combine, joined.type);
      };
      const auto axis = static_cast<std::size_t>(joined.as<Concat>()->axis);
      const auto data = std::ranges::find_if_not(joined.operands, is_margin);
      if (axis == 0 || axis > window.before.size() || data == joined.operands.end() ||
          !std::all_of(data + 1, joined.operands.end(), is_margin) ||
          (window.combine == ScalarOp::max && joined.type != node.type)) {
        break;
      }

      std::for_each(joined.operands.begin(), data, [&](NodeId margin) {
        window.before[axis - 1] = window.before[axis - 1] + at(margin).shape[axis];
      });
      node.operands[0] = *data;
    }
    return append(std::move(node));
  }

  NodeId as_matmul_if_possible(Node node) {
    const Shape x = at(node.operands[0]).shape;
    const Shape weights = at(node.operands[1]).shape;
    const auto sizes = convolution_sizes(node, x, weights);
    if (!has_one_tap(sizes)) {
      return append(std::move(node));
    }

    const sym::Expr pixels = sym::product(std::span(x).first(x.size() - 1));
    const NodeId a =
        append({Reshape{}, {node.operands[0]}, at(node.operands[0]).type, {pixels, x.back()}});
    const NodeId b = append({Reshape{},
                             {node.operands[1]},
                             at(node.operands[1]).type,
                             {weights.front(), weights.back()}});
    const NodeId matmul = append(
        {Matmul{.b_transposed = !sizes.transposed}, {a, b}, node.type, {pixels, sizes.filters}});
    return append({Reshape{}, {matmul}, node.type, node.shape});
  }

  /// The chains still to be folded, by the old graph's ids.
  std::unordered_map<NodeId, Row> rows_;
  std::unordered_map<NodeId, Folded> folded_;
  /// By the new graph's ids.
  std::unordered_map<NodeId, NodeId> laid_out_;
};

}  // namespace

Graph fold_convolutions(Graph graph) {
  if (std::ranges::none_of(graph.nodes, slides)) {
    return graph;
  }
  Folder folder(graph);
  return remove_dead_code(
      rebuild(std::move(graph), [&](NodeId id, Node node, std::vector<Node>& nodes) {
        return folder.add(id, std::move(node), nodes);
      }));
}

}  // namespace braze::graph
