#include "graph/passes/attention/pattern.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/dtype.h"
#include "graph/passes/rebuild.h"

namespace braze::graph::attention {
namespace {

using enum ScalarOp;
using sym::Expr;
using Zeroed = AttentionLayout::Softmax::Zeroed;

/// The most steps from a matmul back to its softmax: a few casts and reshapes, a guard and dropout.
constexpr int most_steps_to_softmax = 10;
/// The most nodes that are searched for the products, which keeps the pass linear.
constexpr std::size_t most_searched_nodes = 256;

/// Small questions about nodes.
class Reader {
 public:
  explicit Reader(const std::vector<Node>& nodes) : nodes_(nodes) {}

  const NodeId* applied(NodeId id, ScalarOp op) const { return operands_of(nodes_[id], op); }

  bool is_filled_with(NodeId id, double value) const {
    const auto* fill = nodes_[id].as<Fill>();
    return fill != nullptr && fill->value.as_double() == value;
  }

  /// From before any reshapes and casts among floats.
  NodeId plain(NodeId id) const {
    while (nodes_[id].as<Reshape>() != nullptr || recast_operand(nodes_, id)) {
      id = nodes_[id].operands[0];
    }
    return id;
  }

  NodeId unstretched(NodeId id) const {
    return nodes_[id].as<Broadcast>() != nullptr ? nodes_[id].operands[0] : id;
  }

  /// The operand of a reduction along the last axis.
  std::optional<NodeId> along_keys(NodeId id, ScalarOp op) const {
    const Node& node = nodes_[unstretched(id)];
    const auto* reduce = node.as<Reduce>();
    const bool is_one = reduce != nullptr && reduce->op == op &&
                        reduce->axes == std::vector{static_cast<int>(node.shape.size()) - 1};
    return is_one ? std::optional(node.operands[0]) : std::nullopt;
  }

  /// The x of x - max(x), where the max may be replaced by 0 if it is not finite.
  std::optional<NodeId> unshifted(NodeId id) const {
    const NodeId* sides = applied(id, sub);
    if (sides == nullptr) {
      return std::nullopt;
    }
    NodeId shift = unstretched(sides[1]);
    if (const NodeId* choice = applied(shift, select);
        choice != nullptr && is_filled_with(choice[2], 0) && is_finite_test(choice[0], choice[1])) {
      shift = choice[1];
    }
    std::optional<NodeId> searched = along_keys(shift, max);
    if (const std::optional<NodeId> wide = recast_operand(nodes_, shift);
        wide && is_half(nodes_[shift].type)) {
      // The max of 16-bit floats is found in f32.
      searched = along_keys(*wide, max);
      searched = searched ? recast_operand(nodes_, *searched) : std::nullopt;
    }
    return searched == sides[0] ? searched : std::nullopt;
  }

  std::optional<NodeId> softmax_input(NodeId id) const {
    const NodeId* share = applied(id, div);
    const NodeId* power = share != nullptr && along_keys(share[1], add) == share[0]
                              ? applied(share[0], exp)
                              : nullptr;
    return power != nullptr ? unshifted(*power) : std::nullopt;
  }

  /// The scores, if the condition says that all in their row are -inf.
  std::optional<NodeId> blind_scores(NodeId condition) const {
    bool is_negated = false;
    const auto positive = [&](NodeId id) {
      for (id = unstretched(id); applied(id, bit_not) != nullptr; is_negated = !is_negated) {
        id = unstretched(nodes_[id].operands[0]);
      }
      return id;
    };
    const auto compared = [&](NodeId id) {
      const NodeId* sides = applied(id, is_negated ? not_equal : equal);
      return sides != nullptr && is_filled_with(sides[1], -HUGE_VAL) ? std::optional(sides[0])
                                                                     : std::nullopt;
    };

    condition = positive(condition);
    if (const std::optional<NodeId> row_max = compared(condition)) {
      return along_keys(*row_max, max);
    }
    const std::optional<NodeId> each = along_keys(condition, is_negated ? max : min);
    return each ? compared(positive(*each)) : std::nullopt;
  }

 private:
  bool is_finite_test(NodeId condition, NodeId of) const {
    const NodeId* sides = applied(condition, less);
    const NodeId* tested = sides != nullptr ? applied(sides[0], abs) : nullptr;
    return tested != nullptr && *tested == of && is_filled_with(sides[1], HUGE_VAL);
  }

  const std::vector<Node>& nodes_;
};

class Matcher : Appender {
 public:
  Matcher(std::vector<Node>& nodes, NodeId matmul, std::int64_t largest_head)
      : read_(nodes), largest_head_(largest_head) {
    nodes_ = &nodes;
    pattern_.matmul = matmul;
    pattern_.scores = at(matmul).operands[0];
    pattern_.is_transposed = at(matmul).as<Matmul>()->a_transposed;
  }

  std::variant<Pattern, Refusal> run() && {
    const Shape weights = at(pattern_.scores).shape;
    const bool has_softmax =
        !pattern_.is_transposed && find_softmax(pattern_.scores, most_steps_to_softmax);
    if (!has_softmax && weights.size() < 3) {
      return Refusal();
    }

    // A gradient has the products q k' and dy v'.
    most_products_ = has_softmax ? 1 : 2;
    weights_ = weights;
    depends(pattern_.scores);
    const bool is_gradient = std::ranges::any_of(pattern_.dependent, [&](NodeId id) {
      return read_.applied(id, exp) != nullptr || read_.applied(id, exp2) != nullptr;
    });
    if (!has_softmax && !is_gradient) {
      return Refusal();
    }

    if (has_softmax && at(pattern_.scores).shape.back() != weights.back()) {
      return "attention stores its scores, since their softmax is not along the keys";
    }
    if (pattern_.products.empty()) {
      return has_matmul_ ? size_refusal : Refusal();
    }
    if (!is_head_size(at(pattern_.matmul).shape.back())) {
      return size_refusal;
    }
    return std::move(pattern_);
  }

 private:
  static constexpr Refusal size_refusal =
      "attention stores its scores, since its heads are too large or have no constant size";

  bool is_head_size(const Expr& size) const {
    return size.constant() > 0 && size.value() <= largest_head_;
  }

  /// Whether the node is probabilities, perhaps times a factor. Nothing is noted unless it is.
  bool find_softmax(NodeId id, int steps) {
    if (const std::optional<NodeId> scores = read_.softmax_input(id)) {
      // Some models subtract the max themselves first.
      pattern_.scores = read_.unshifted(read_.plain(*scores)).value_or(*scores);
      pattern_.softmax = AttentionLayout::Softmax{};
      return true;
    }
    if (steps == 0) {
      return false;
    }

    const Node node = at(id);
    if (node.as<Slice>() != nullptr) {
      return find_sink(node);
    }
    if (node.as<Reshape>() != nullptr || recast_operand(*nodes_, id)) {
      if (!find_softmax(node.operands[0], steps - 1)) {
        return false;
      }
      pattern_.is_rounded = pattern_.is_rounded || is_half(node.type);
      for (std::optional<NodeId>* each : {&pattern_.factor, &pattern_.choice}) {
        if (*each) {
          extend(*each, node, 0);
        }
      }
      return true;
    }

    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (is_linear_in(node, i) && find_softmax(node.operands[i], steps - 1)) {
        if (!find_guard(node, i)) {
          extend(pattern_.factor, node, i);
          if (operands_of(node, select) != nullptr) {
            extend(pattern_.choice, node, i);
          }
          pattern_.softmax->has_factor = true;
          pattern_.softmax->has_choice = pattern_.choice.has_value();
        }
        return true;
      }
    }
    return false;
  }

  bool is_linear_in(const Node& node, std::size_t operand) const {
    return operands_of(node, mul) != nullptr ||
           (operands_of(node, div) != nullptr && operand == 0) ||
           (operands_of(node, select) != nullptr && operand > 0 &&
            read_.is_filled_with(node.operands[3 - operand], 0));
  }

  /// Sends a multiplier, which starts as 1, through the node as the probabilities go through it.
  void extend(std::optional<NodeId>& multiplier, Node node, std::size_t operand) {
    node.operands[operand] =
        multiplier ? *multiplier
                   : append({Fill{Scalar::from_double(node.type, 1)}, {}, node.type, node.shape});
    multiplier = append(std::move(node));
  }

  /// Whether the node sets to 0 the rows that would be NaN.
  bool find_guard(const Node& node, std::size_t operand) {
    const NodeId* choice = operands_of(node, select);
    if (choice == nullptr || operand != 2) {
      return false;
    }
    const NodeId* differs = read_.applied(choice[0], not_equal);
    const std::optional<NodeId> blind = read_.blind_scores(choice[0]);
    if (differs != nullptr && differs[0] == choice[2] && differs[1] == choice[2]) {
      pattern_.softmax->zeroed = Zeroed::with_any_nan;
    } else if (blind && read_.plain(*blind) == read_.plain(pattern_.scores)) {
      pattern_.softmax->zeroed = std::max(pattern_.softmax->zeroed, Zeroed::seeing_no_key);
    } else {
      return false;
    }
    return true;
  }

  /// Whether the slice drops a column that was joined to the scores for their softmax.
  bool find_sink(const Node& slice) {
    const NodeId whole = slice.operands[0];
    const std::optional<NodeId> input = read_.softmax_input(read_.plain(whole));
    if (!input) {
      return false;
    }
    const Node& joined = at(read_.plain(read_.unshifted(read_.plain(*input)).value_or(*input)));
    const auto* concat = joined.as<Concat>();
    if (concat == nullptr || concat->axis + 1 != std::ssize(joined.shape) ||
        joined.operands.size() != 2 || joined.shape != at(whole).shape) {
      return false;
    }

    const auto& [starts, steps] = *slice.as<Slice>();
    const std::size_t kept = starts.back() == 0 ? 0 : 1;
    const NodeId sink = joined.operands[1 - kept];
    if (at(joined.operands[kept]).shape != slice.shape || at(sink).shape.back() != 1 ||
        std::ranges::count(steps, 1) != std::ssize(steps)) {
      return false;
    }
    pattern_.scores = joined.operands[kept];
    pattern_.sink = sink;
    pattern_.softmax = {.has_sink = true};
    pattern_.is_rounded = is_half(slice.type);
    return true;
  }

  bool depends(NodeId id) {
    if (const auto known = searched_.find(id); known != searched_.end()) {
      return known->second;
    }
    if (searched_.size() >= most_searched_nodes) {
      return false;
    }
    searched_[id] = false;

    const Node& node = at(id);
    bool found = false;
    if (node.as<Pointwise>() != nullptr || node.as<Reshape>() != nullptr) {
      for (const NodeId operand : node.operands) {
        found = depends(operand) || found;
      }
    } else if (is_product(node)) {
      pattern_.products.push_back(id);
      found = true;
    }
    if (found) {
      pattern_.dependent.insert(id);
    }
    return searched_[id] = found;
  }

  bool is_product(const Node& node) {
    const auto* matmul = node.as<Matmul>();
    if (matmul == nullptr || at(node.operands[0]).type != node.type ||
        node.shape.back() != weights_.back() || node.shape.end()[-2] != weights_.end()[-2] ||
        pattern_.products.size() == most_products_) {
      return false;
    }
    has_matmul_ = true;
    return is_head_size(at(node.operands[0]).shape.end()[matmul->a_transposed ? -2 : -1]);
  }

  const Reader read_;
  const std::int64_t largest_head_;
  Pattern pattern_{};

  Shape weights_;
  std::size_t most_products_ = 0;
  std::unordered_map<NodeId, bool> searched_;
  bool has_matmul_ = false;
};

}  // namespace

std::variant<Pattern, Refusal> match_pattern(std::vector<Node>& nodes, NodeId matmul,
                                             std::int64_t largest_head) {
  return Matcher(nodes, matmul, largest_head).run();
}

std::optional<Statistic> statistic_of(const std::vector<Node>& nodes, NodeId id) {
  const Reader read(nodes);
  if (nodes[id].as<Reduce>() == nullptr || compute_type(nodes[id].type) != f32) {
    return std::nullopt;
  }
  if (const std::optional<NodeId> scores = read.along_keys(id, max)) {
    return Statistic{*scores, false};
  }
  const std::optional<NodeId> powers = read.along_keys(id, add);
  const NodeId* shifted = powers ? read.applied(*powers, exp) : nullptr;
  const std::optional<NodeId> scores = shifted != nullptr ? read.unshifted(*shifted) : std::nullopt;
  return scores ? std::optional(Statistic{*scores, true}) : std::nullopt;
}

std::optional<NodeId> recast_operand(const std::vector<Node>& nodes, NodeId id) {
  const NodeId* x = operands_of(nodes[id], cast);
  return x != nullptr && compute_type(nodes[id].type) == f32 && compute_type(nodes[*x].type) == f32
             ? std::optional(*x)
             : std::nullopt;
}

}  // namespace braze::graph::attention
