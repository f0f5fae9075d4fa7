#include "graph/passes/attention/formula.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/dtype.h"
#include "graph/shape.h"
#include "graph/views.h"

namespace braze::graph::attention {
namespace {

using sym::Expr;

/// How far up a mask's operations broadcasts and positions are looked for.
constexpr int deepest_mask = 32;
/// A kernel has a copy of the formula for each of a thread's scores. T5's buckets take 40 nodes.
constexpr std::size_t most_formula_nodes = 256;

bool is_source(const Node& node) {
  return node.as<Fill>() != nullptr || node.as<Size>() != nullptr || node.as<Iota>() != nullptr;
}

bool is_lookup(const Node& node) {
  return node.as<Gather>() != nullptr || node.as<GatherElements>() != nullptr;
}

/// Integer division is not counted, since it mostly becomes the bounds of a loop. An xor of
/// integers is, since it is mostly the last step of a hash, as in random numbers.
bool is_cheap(const Node& node) {
  const auto* pointwise = node.as<Pointwise>();
  if (pointwise == nullptr) {
    return is_view(node) || node.as<Concat>() != nullptr;
  }
  return is_float(node.type) ? !info(pointwise->op).costly
                             : pointwise->op != ScalarOp::bit_xor || node.type == boolean;
}

class Extractor : Appender {
 public:
  Extractor(std::vector<Node>& outer, Narrower& narrower, std::span<const Pattern> patterns,
            const AttentionLayout& layout, bool keeps_roundings)
      : outer_(outer),
        narrower_(narrower),
        patterns_(patterns),
        layout_(layout),
        keeps_roundings_(keeps_roundings) {
    nodes_ = &formula_.graph.nodes;
  }

  ScoreFormula run(std::span<const double> scales) && {
    const Pattern& first = patterns_[0];
    for (std::size_t i = 0; i < scales.size(); ++i) {
      add_product(first.products[i], scales[i]);
    }
    for (const Pattern& pattern : patterns_) {
      add_output(copied(pattern.scores));
    }
    for (const std::optional<NodeId>& multiplier : {first.factor, first.choice}) {
      if (multiplier) {
        add_output(copied(narrower_.narrowed(*multiplier)));
      }
    }
    if (first.sink) {
      const NodeId sink = copied(narrower_.narrowed(*first.sink));
      add_output(append({Broadcast{}, {sink}, at(sink).type, outer_[first.scores].shape}));
    }
    return std::move(formula_);
  }

 private:
  NodeId add_input(DType type, const Shape& shape) {
    const NodeId id = append({Input{}, {}, type, shape});
    formula_.graph.inputs.push_back({"", id, shape});
    return id;
  }

  NodeId retyped(NodeId id, DType type) {
    return at(id).type == type
               ? id
               : append({Pointwise{ScalarOp::cast, false}, {id}, type, at(id).shape});
  }

  /// The last two axes of the scores, as the graph has them, are swapped if the weights' are.
  NodeId turned(NodeId id) {
    Shape shape = at(id).shape;
    std::swap(shape[2], shape[3]);
    return patterns_[0].is_transposed ? append({Transpose{{0, 1, 3, 2}}, {id}, f32, shape}) : id;
  }

  void add_product(NodeId product, double scale) {
    NodeId id = add_input(f32, layout_.scores());
    if (scale != 1) {
      const NodeId factor = append({Fill{Scalar::from_double(f32, scale)}, {}, f32, at(id).shape});
      id = append({Pointwise{ScalarOp::mul}, {id, factor}, f32, at(id).shape});
    }
    id = append({Reshape{}, {turned(id)}, f32, outer_[product].shape});
    copies_[product] = retyped(id, outer_[product].type);
  }

  void add_output(NodeId id) {
    Shape shape = layout_.scores();
    if (patterns_[0].is_transposed) {
      std::swap(shape[2], shape[3]);
    }
    formula_.graph.outputs.push_back(
        {"", turned(append({Reshape{}, {retyped(id, f32)}, f32, shape}))});
  }

  bool is_dependent(NodeId id) const {
    return std::ranges::any_of(patterns_,
                               [&](const Pattern& each) { return each.dependent.contains(id); });
  }

  NodeId copied(NodeId id) {
    if (const auto known = copies_.find(id); known != copies_.end()) {
      return known->second;
    }
    Node node = outer_[id];
    const bool depends = is_dependent(id);
    if (!depends && !is_computed(id)) {
      formula_.reads.push_back(id);
      return copies_[id] = add_input(node.type, node.shape);
    }

    ++computed_;
    if (depends && !keeps_roundings_ && recast_operand(outer_, id) &&
        is_half(node.type) != is_half(outer_[node.operands[0]].type)) {
      node.operation = Pointwise{ScalarOp::cast, false};
    }
    for (NodeId& operand : node.operands) {
      operand = copied(depends && !is_dependent(operand) ? narrower_.narrowed(operand) : operand);
    }
    return copies_[id] = append(std::move(node));
  }

  /// Whether the kernel computes a node that does not depend on the products, rather than reads it.
  bool is_computed(NodeId id) {
    const Node& node = outer_[id];
    if (is_source(node) || computed_ >= most_formula_nodes || node.operands.empty()) {
      return is_source(node);
    }

    // What is as large as the scores is stored only if it is costly and cannot grow.
    const Expr area = layout_.rows * layout_.columns;
    const bool is_large = area != 0 && exact_quotient(product(node.shape), area).has_value();
    if (!is_cheap(node)) {
      return is_large && !area.constant() && layout_.rows != 1 &&
             (node.as<Pointwise>() != nullptr || is_lookup(node));
    }
    // A lookup that is stored anyway is best stored with its keys side by side.
    if (node.as<Transpose>() != nullptr) {
      NodeId source = node.operands[0];
      while (outer_[source].as<Reshape>() != nullptr) {
        source = outer_[source].operands[0];
      }
      return !is_lookup(outer_[source]) || is_computed(source);
    }
    const Makings makings = makings_of(id, 0);
    return is_view(node) || (is_large && layout_.rows != 1) || makings.positions || !makings.data;
  }

  /// What cheap operations make a node of.
  struct Makings {
    bool positions = false;
    bool data = false;
  };

  Makings makings_of(NodeId id, int depth) {
    if (const auto known = makings_.find(id); known != makings_.end()) {
      return known->second;
    }
    const Node& node = outer_[id];
    if (!is_cheap(node) || depth == deepest_mask) {
      return {node.as<Iota>() != nullptr, !is_source(node)};
    }
    Makings all;
    for (const NodeId operand : node.operands) {
      const auto [positions, data] = makings_of(operand, depth + 1);
      all = {all.positions || positions, all.data || data};
    }
    return makings_[id] = all;
  }

  std::vector<Node>& outer_;
  Narrower& narrower_;
  const std::span<const Pattern> patterns_;
  const AttentionLayout& layout_;
  const bool keeps_roundings_;

  ScoreFormula formula_;
  std::unordered_map<NodeId, NodeId> copies_;
  std::unordered_map<NodeId, Makings> makings_;
  std::size_t computed_ = 0;
};

}  // namespace

NodeId Narrower::stretched(NodeId id, Shape shape) {
  return at(id).shape == shape ? id : append({Broadcast{}, {id}, at(id).type, std::move(shape)});
}

/// In that rank, with a size of 1 wherever the values are known not to vary.
NodeId Narrower::narrowed(NodeId id, std::size_t rank, int depth) {
  if (const auto known = known_.find({id, rank}); known != known_.end()) {
    return known->second;
  }
  Node node = at(id);
  const bool raises_rank = node.as<Reshape>() != nullptr &&
                           at(node.operands[0]).shape.size() <= node.shape.size() &&
                           with_rank(at(node.operands[0]).shape, node.shape.size()) == node.shape;
  Shape shape(rank, 1);

  if (depth < deepest_mask && (raises_rank || node.as<Broadcast>() != nullptr)) {
    return known_[{id, rank}] = narrowed(node.operands[0], rank, depth + 1);
  }
  if (depth < deepest_mask && node.as<Pointwise>() != nullptr) {
    for (NodeId& operand : node.operands) {
      operand = narrowed(operand, rank, depth + 1);
      std::ranges::transform(shape, at(operand).shape, shape.begin(),
                             [](const Expr& a, const Expr& b) { return a == 1 ? b : a; });
    }
    for (NodeId& operand : node.operands) {
      operand = stretched(operand, shape);
    }
  } else if (auto* iota = std::get_if<Iota>(&node.operation)) {
    const int axis =
        std::exchange(iota->axis, iota->axis + static_cast<int>(rank - node.shape.size()));
    shape[iota->axis] = node.shape[axis];
  } else if (!is_source(node)) {
    shape = with_rank(node.shape, rank);
    node = {Reshape{}, {id}, node.type, {}};
  }
  node.shape = std::move(shape);
  return known_[{id, rank}] = append(std::move(node));
}

ScoreFormula extract_formula(std::vector<Node>& nodes, Narrower& narrower,
                             std::span<const Pattern> patterns, const AttentionLayout& layout,
                             std::span<const double> scales, bool keeps_roundings) {
  return Extractor(nodes, narrower, patterns, layout, keeps_roundings).run(scales);
}

}  // namespace braze::graph::attention
