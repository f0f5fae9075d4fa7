#include <unordered_map>

#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"
#include "graph/views.h"

namespace braze::graph {
namespace {

/// A shorter sum gains nothing, and tends to be one that needs its digits: positions times
/// frequencies, in a rotary embedding.
constexpr std::int64_t least_depth = 8;

class Narrower : Appender {
 public:
  explicit Narrower(DType type) : type_(type) {}

  NodeId add(Node node, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    if ((node.as<Convolution>() == nullptr && !is_deep_matmul(node)) ||
        at(node.operands[0]).type != f32) {
      return append(std::move(node));
    }
    for (NodeId& operand : node.operands) {
      operand = narrowed(operand);
    }
    const Shape shape = node.shape;
    node.type = type_;
    const NodeId narrow = append(std::move(node));
    const NodeId wide = append({Pointwise{ScalarOp::cast}, {narrow}, f32, shape});
    narrowed_[wide] = narrow;
    return wide;
  }

 private:
  bool is_deep_matmul(const Node& node) const {
    const auto* matmul = node.as<Matmul>();
    return matmul != nullptr &&
           at(node.operands[0]).shape.end()[matmul->a_transposed ? -2 : -1].bounds().upper >=
               least_depth;
  }

  bool is_one_number(const Node& node) const {
    return node.as<Fill>() != nullptr ||
           (node.as<Broadcast>() != nullptr && sym::product(at(node.operands[0]).shape) == 1);
  }

  /// `view(x) * number` as `view(x * number)`. Exporters scale keys after transposing and repeating
  /// them, and attention takes them only as they lay before.
  NodeId scaled_above_views(NodeId id) {
    const Node scaled = at(id);
    if (operands_of(scaled, ScalarOp::mul) == nullptr || !is_one_number(at(scaled.operands[1]))) {
      return id;
    }
    std::vector<Node> views;
    NodeId source = scaled.operands[0];
    while (is_view(at(source)) && at(source).as<Slice>() == nullptr) {
      source = views.emplace_back(at(source)).operands[0];
    }
    if (views.empty()) {
      return id;
    }

    const Shape shape = at(source).shape;
    Node number = at(scaled.operands[1]);
    number.shape = shape;
    for (NodeId& element : number.operands) {
      element = append({Reshape{}, {element}, f32, Shape(shape.size(), 1)});
    }
    id = append({scaled.operation, {source, append(number)}, f32, shape});
    for (; !views.empty(); views.pop_back()) {
      views.back().operands = {id};
      id = append(views.back());
    }
    return id;
  }

  /// The cast goes above the views, where it may meet a constant or another matmul.
  NodeId narrowed(NodeId id) {
    std::vector<NodeId> views;
    for (id = scaled_above_views(id); !narrowed_.contains(id) && is_view(at(id));
         id = scaled_above_views(at(id).operands[0])) {
      views.push_back(id);
    }
    if (!narrowed_.contains(id)) {
      const NodeId narrow = narrowed_source(id);
      narrowed_[id] = narrow;
    }

    for (; !views.empty(); views.pop_back()) {
      Node view = at(views.back());
      view.operands = {narrowed_.at(id)};
      view.type = type_;
      id = views.back();
      narrowed_[id] = append(std::move(view));
    }
    return narrowed_.at(id);
  }

  NodeId narrowed_source(NodeId id) {
    Node source = at(id);
    if (const auto* constant = source.as<Constant>()) {
      return append({Constant{converted(constant->data.bytes)}, {}, type_, source.shape});
    }
    if (source.as<Dequantize>() == nullptr) {
      return append({Pointwise{ScalarOp::cast}, {id}, type_, source.shape});
    }
    for (NodeId& operand : source.operands) {
      operand = at(operand).type == f32 ? narrowed(operand) : operand;
    }
    source.type = type_;
    return append(std::move(source));
  }

  SharedBytes converted(std::string_view wide) const {
    std::string narrow(wide.size() / 2, '\0');
    for (std::size_t at = 0; at < narrow.size(); at += 2) {
      Scalar::load(f32, &wide[2 * at]).cast(type_).store(&narrow[at]);
    }
    return SharedBytes::own(std::move(narrow));
  }

  const DType type_;
  std::unordered_map<NodeId, NodeId> narrowed_;
};

}  // namespace

Graph narrow_matmuls(Graph graph, DType type) {
  Narrower narrower(type);
  return remove_dead_code(
      rebuild(std::move(graph), [&](NodeId, Node node, std::vector<Node>& nodes) {
        return narrower.add(std::move(node), nodes);
      }));
}

}  // namespace braze::graph
