#include "graph/passes/attention_pattern.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/format.h"
#include "base/log.h"
#include "graph/passes/rebuild.h"
#include "graph/strided.h"
#include "graph/views.h"

namespace braze::graph {
namespace {

using enum ScalarOp;
using sym::Expr;

/// What a thread's registers hold of a head, and what one copy moves.
constexpr std::int64_t largest_head = 128;
constexpr std::int64_t head_step = 8;

/// The kernel divides a bias by the scale, which must be positive and leave it in range.
constexpr double most_scale_bits = 20;

/// The most steps that are followed from the softmax to the scores, or from an operand to memory.
constexpr int longest_chain = 12;

/// An operand as it lies in memory.
struct Source {
  NodeId node;
  Attention::Rows rows;
  std::int64_t group;
  double scale;
};

class Matcher {
 public:
  Matcher(const std::vector<Node>& nodes, bool is_wide) : nodes_(nodes), is_wide_(is_wide) {}

  std::optional<FoundAttention> match(const Node& matmul) {
    const std::size_t rank = matmul.shape.size();
    const std::int64_t size = matmul.shape.back().constant().value_or(0);
    if ((rank != 3 && rank != 4) || matmul.as<Matmul>()->a_transposed || size == 0 ||
        size % head_step != 0 || size > largest_head) {
      return std::nullopt;
    }
    const std::optional<NodeId> input = softmax_input(unguarded(matmul.operands[0]));
    const Node* scores = input ? scores_under(*input, longest_chain) : nullptr;
    has_softmax_ = input.has_value();
    if (scores == nullptr) {
      return std::nullopt;
    }

    const auto [q_transposed, k_transposed, allows_int8] = *scores->as<Matmul>();
    if (nodes_[scores->operands[0]].shape[rank - (q_transposed ? 2 : 1)] != size) {
      return std::nullopt;
    }
    const std::optional<Source> q = source_of(scores->operands[0], q_transposed, false);
    for (const bool may_group : {true, false}) {
      const auto k = source_of(scores->operands[1], !k_transposed, may_group);
      const auto v = source_of(matmul.operands[1], matmul.as<Matmul>()->b_transposed, may_group);
      if (q && k && v && k->group == v->group && v->scale == 1 &&
          nodes_[k->node].type == nodes_[q->node].type &&
          nodes_[v->node].type == nodes_[q->node].type) {
        found_.shape = scores->shape;
        found_.shape.insert(found_.shape.begin() + 1, 4 - rank, 1);
        found_.operands = {q->node, k->node, v->node};
        found_.attention.rows = {q->rows, k->rows, v->rows};
        found_.attention.keys = found_.shape[3];
        found_.attention.group = k->group;
        found_.attention.scale *= q->scale * k->scale;
        return std::abs(std::log2(found_.attention.scale)) <= most_scale_bits
                   ? std::optional(std::move(found_))
                   : std::nullopt;
      }
    }
    return std::nullopt;
  }

  /// Whether the second matmul's left operand was a softmax.
  bool has_softmax() const { return has_softmax_; }

 private:
  const NodeId* applied(NodeId id, ScalarOp op) const { return operands_of(nodes_[id], op); }

  /// The operand of a cast that rounds no more than the attention's own type does.
  std::optional<NodeId> recast(NodeId id) const {
    const NodeId* x = applied(id, cast);
    const bool is_mild = x != nullptr && compute_type(nodes_[id].type) == f32 &&
                         compute_type(nodes_[*x].type) == f32 &&
                         (!is_wide_ || nodes_[id].type == f32);
    return is_mild ? std::optional(*x) : std::nullopt;
  }

  NodeId uncast(NodeId id) const {
    while (const std::optional<NodeId> inner = recast(id)) {
      id = *inner;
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

  /// If the node multiplies a tensor by a number: that tensor, and that number.
  std::optional<std::pair<NodeId, double>> scaling(NodeId id) const {
    const auto number = [&](NodeId fill) { return nodes_[fill].as<Fill>()->value.as_double(); };
    const auto is_fill = [&](NodeId fill) { return nodes_[fill].as<Fill>() != nullptr; };
    if (const NodeId* x = applied(id, mul); x != nullptr && is_fill(x[0]) != is_fill(x[1])) {
      return is_fill(x[0]) ? std::pair(x[1], number(x[0])) : std::pair(x[0], number(x[1]));
    }
    if (const NodeId* x = applied(id, div); x != nullptr && is_fill(x[1])) {
      return std::pair(x[0], 1 / number(x[1]));
    }
    return std::nullopt;
  }

  /// The probabilities, from before some rows of them were set to 0.
  NodeId unguarded(NodeId id) {
    id = uncast(id);
    const NodeId* choice = applied(id, select);
    if (choice == nullptr || !is_filled_with(nodes_[choice[1]], 0)) {
      return id;
    }

    const NodeId weights = uncast(choice[2]);
    const NodeId* differs = applied(choice[0], not_equal);
    const NodeId* is_least = applied(unstretched(choice[0]), equal);
    if (differs != nullptr && differs[0] == choice[2] && differs[1] == choice[2]) {
      found_.attention.zeroed = Attention::Zeroed::with_any_nan;
    } else if (is_least != nullptr && is_filled_with(nodes_[is_least[1]], -HUGE_VAL) &&
               along_keys(is_least[0], max) == softmax_input(weights)) {
      found_.attention.zeroed = Attention::Zeroed::seeing_no_key;
    } else {
      return id;
    }
    return weights;
  }

  std::optional<NodeId> softmax_input(NodeId id) const {
    const NodeId* share = applied(id, div);
    const NodeId* power = share != nullptr && along_keys(share[1], add) == share[0]
                              ? applied(share[0], exp)
                              : nullptr;
    const NodeId* shifted = power != nullptr ? applied(*power, sub) : nullptr;
    return shifted != nullptr && along_keys(shifted[1], max) == shifted[0]
               ? std::optional(shifted[0])
               : std::nullopt;
  }

  /// The matmul of queries and keys under the scales, biases and masks, which are noted on the way.
  const Node* scores_under(NodeId id, int steps) {
    id = uncast(id);
    const auto past = [&](NodeId scores, const ScoreTerm& term) {
      const Node* matmul = steps > 0 ? scores_under(scores, steps - 1) : nullptr;
      if (matmul != nullptr) {
        found_.terms.push_back(term);
      }
      return matmul;
    };
    if (const NodeId* x = applied(id, add)) {
      const Node* matmul = past(x[0], {x[1]});
      return matmul != nullptr ? matmul : past(x[1], {x[0]});
    }
    if (const NodeId* x = applied(id, select)) {
      return is_filled_with(nodes_[x[2]], -HUGE_VAL)   ? past(x[1], {x[0], false})
             : is_filled_with(nodes_[x[1]], -HUGE_VAL) ? past(x[2], {x[0], true})
                                                       : nullptr;
    }

    found_.attention.scale = 1;
    while (const auto scaled = scaling(id)) {
      id = uncast(scaled->first);
      found_.attention.scale *= scaled->second;
    }
    const Node& node = nodes_[id];
    return node.as<Matmul>() != nullptr && nodes_[node.operands[0]].type == node.type ? &node : nullptr;
  }

  /// The furthest tensor of the wanted width that the operand is a scaled view of.
  std::optional<Source> source_of(NodeId id, bool is_transposed, bool may_group) const {
    std::vector<NodeId> chain = {id};
    while (chain.size() < longest_chain) {
      const NodeId last = chain.back();
      const std::optional<NodeId> inner = is_view(nodes_[last]) ? nodes_[last].operands[0]
                                          : scaling(last)       ? scaling(last)->first
                                                                : recast(last);
      if (!inner) {
        break;
      }
      chain.push_back(*inner);
    }

    for (; !chain.empty(); chain.pop_back()) {
      const DType type = nodes_[chain.back()].type;
      if (auto source = (is_wide_ ? type == f32 : is_half(type))
                            ? read_along(chain, is_transposed, may_group)
                            : std::nullopt) {
        return source;
      }
    }
    return std::nullopt;
  }

  std::optional<Source> read_along(const std::vector<NodeId>& chain, bool is_transposed,
                                   bool may_group) const {
    Source source{.node = chain.back(), .rows = {}, .group = 1, .scale = 1};
    std::optional<Strided> view = Strided::dense(nodes_[source.node].shape);
    for (std::size_t i = chain.size() - 1; i-- > 0 && view;) {
      const Node& node = nodes_[chain[i]];
      if (is_view(node)) {
        view = view->through(node, nodes_[chain[i + 1]].shape);
      } else if (const auto scaled = scaling(chain[i])) {
        source.scale *= scaled->second;
      } else if (is_half(node.type) && node.type != nodes_[source.node].type) {
        return std::nullopt;
      }
    }
    if (!view) {
      return std::nullopt;
    }

    view->axes.insert(view->axes.begin() + 1, 4 - view->axes.size(), {});
    if (is_transposed) {
      std::swap(view->axes[2], view->axes[3]);
    }
    std::array runs = {view->runs(0), view->runs(1), view->runs(2), view->runs(3)};
    if (may_group && !runs[1].empty() && runs[1].back().stride == 0 &&
        runs[1].back().size.constant() > 0) {
      source.group = runs[1].back().size.value();
      runs[1].pop_back();
    }

    std::vector<Expr> strides;
    for (const Strided::Axis& axis : runs) {
      if (axis.size() > 1) {
        return std::nullopt;
      }
      strides.push_back(axis.empty() ? 0 : axis[0].stride);
    }
    source.rows = {view->first, strides[0], strides[1], strides[2]};
    return strides[3] == 1 ? std::optional(source) : std::nullopt;
  }

  const std::vector<Node>& nodes_;
  /// Whether the operands are to be f32, rather than 16-bit floats.
  bool is_wide_;
  FoundAttention found_;
  bool has_softmax_ = false;
};

}  // namespace

std::optional<FoundAttention> match_attention(const std::vector<Node>& nodes, const Node& matmul,
                                              std::span<const DType> types) {
  const bool is_served = std::ranges::count(types, matmul.type) != 0;
  Matcher matcher(nodes, is_served && matmul.type == f32);
  std::optional<FoundAttention> found = matcher.match(matmul);
  if (!found && matcher.has_softmax()) {
    log_line(is_served ? "attention stores its scores: they are more than a scaled and masked "
                         "matmul, or a head is not contiguous"
                       : format("attention stores its scores: the target has no kernel for {}",
                                matmul.type));
  }
  return found;
}

}  // namespace braze::graph
