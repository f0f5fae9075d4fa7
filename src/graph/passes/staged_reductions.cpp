// A group norm over data whose channels are last reduces a few neighbouring channels at every
// pixel. Such short runs fill neither a vector nor a line of the cache. Reduced over the pixels
// first, all channels are read together, and what is left to reduce is small.
#include <algorithm>
#include <map>
#include <tuple>

#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"

namespace braze::graph {
namespace {

/// As f32, a longer run has two lines of the cache or more.
constexpr int longest_short_run = 31;
/// With fewer runs, the first stage's results would not be small.
constexpr int least_runs = 64;

struct Stages {
  std::vector<int> outer;
  /// The last axes.
  std::vector<int> inner;
};

sym::Expr count_along(const Shape& shape, const std::vector<int>& axes) {
  sym::Expr count = 1;
  for (const int axis : axes) {
    count = count * shape[axis];
  }
  return count;
}

class Stager : Appender {
 public:
  explicit Stager(std::int64_t least_elements) : least_elements_(least_elements) {}

  std::optional<Stages> stages_of(const Node& node, const Shape& shape) const {
    const auto* reduce = node.as<Reduce>();
    if (reduce == nullptr || compute_type(node.type) != node.type) {
      return std::nullopt;
    }
    Stages stages{reduce->axes};
    for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
      if (!stages.outer.empty() && stages.outer.back() == axis) {
        stages.inner.insert(stages.inner.begin(), axis);
        stages.outer.pop_back();
      } else if (shape[axis] != 1) {
        break;
      }
    }

    const std::int64_t run = count_along(shape, stages.inner).constant().value_or(1);
    const bool pays = 1 < run && run <= longest_short_run &&
                      count_along(shape, stages.outer).bounds().upper >= least_runs &&
                      sym::product(shape).bounds().lower >= least_elements_;
    return pays ? std::optional(std::move(stages)) : std::nullopt;
  }

  NodeId add(Node node, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    if (node.as<Broadcast>() != nullptr) {
      return broadcast(node.operands[0], node.shape);
    }
    const std::optional<Stages> stages =
        node.operands.empty() ? std::nullopt : stages_of(node, at(node.operands[0]).shape);
    if (!stages) {
      return append(std::move(node));
    }

    const ScalarOp op = node.as<Reduce>()->op;
    const std::optional<NodeId> squares =
        op == ScalarOp::add ? squares_by_moments(node.operands[0], *stages) : std::nullopt;
    const NodeId partial = squares ? *squares : reduced(op, node.operands[0], stages->outer);
    staged_.push_back({at(node.operands[0]).shape, node.shape, at(partial).shape});
    return reduced(op, partial, stages->inner);
  }

 private:
  struct Shapes {
    Shape operand;
    Shape result;
    Shape partial;
  };

  NodeId reduced(ScalarOp op, NodeId id, const std::vector<int>& axes) {
    const auto [known, is_new] = reductions_.try_emplace({op, id, axes});
    if (is_new) {
      Shape shape = at(id).shape;
      std::ranges::for_each(axes, [&](int axis) { shape[axis] = 1; });
      known->second = append({Reduce{op, axes}, {id}, at(id).type, std::move(shape)});
    }
    return known->second;
  }

  /// What is spread over the operand of a staged reduction goes back by the same stages.
  NodeId broadcast(NodeId id, const Shape& shape) {
    const auto same = std::ranges::find_if(staged_, [&](const Shapes& each) {
      return each.operand == shape && each.result == at(id).shape;
    });
    return view(Broadcast{}, same != staged_.end() ? view(Broadcast{}, id, same->partial) : id,
                shape);
  }

  NodeId apply(ScalarOp op, std::vector<NodeId> operands) {
    const Node& like = at(operands.back());
    return append({Pointwise{op}, std::move(operands), like.type, like.shape});
  }

  NodeId square_of_difference(NodeId x, NodeId centre) {
    const NodeId gap = apply(ScalarOp::sub, {x, centre});
    return apply(ScalarOp::mul, {gap, gap});
  }

  std::optional<NodeId> broadcast_by(NodeId id) const {
    return at(id).as<Broadcast>() != nullptr ? std::optional(at(id).operands[0]) : std::nullopt;
  }

  /// The first stage of a sum of (x - mean)^2. Summed about its own mean, it need not wait for the
  /// whole one, and so shares that one's read of x.
  std::optional<NodeId> squares_by_moments(NodeId id, const Stages& stages) {
    const NodeId* square = operands_of(at(id), ScalarOp::mul);
    const NodeId* gap = square != nullptr && square[0] == square[1]
                            ? operands_of(at(square[0]), ScalarOp::sub)
                            : nullptr;
    const auto centres = gap != nullptr ? broadcast_by(gap[1]) : std::nullopt;
    const auto mean = centres ? broadcast_by(*centres) : std::nullopt;
    if (!mean || !is_float(at(id).type)) {
      return std::nullopt;
    }
    const NodeId x = gap[0];
    const NodeId* quotient = operands_of(at(*mean), ScalarOp::div);
    const NodeId sums = reduced(ScalarOp::add, x, stages.outer);
    if (quotient == nullptr || quotient[0] != reduced(ScalarOp::add, sums, stages.inner) ||
        at(*centres).shape != at(sums).shape) {
      return std::nullopt;
    }

    const DType type = at(x).type;
    const Shape shape = at(sums).shape;
    const sym::Expr count = count_along(at(x).shape, stages.outer);
    const NodeId weight = append({Size{count}, {}, type, shape});
    const NodeId means = apply(ScalarOp::div, {sums, weight});
    const NodeId squares = square_of_difference(x, view(Broadcast{}, means, at(x).shape));
    const NodeId own = reduced(ScalarOp::add, squares, stages.outer);
    const NodeId apart = apply(ScalarOp::mul, {weight, square_of_difference(means, *centres)});
    const NodeId whole = apply(ScalarOp::add, {own, apart});
    // The means of no elements are NaN.
    return apply(ScalarOp::select,
                 {append({Size{less(0, count)}, {}, boolean, shape}), whole, own});
  }

  const std::int64_t least_elements_;
  std::vector<Shapes> staged_;
  std::map<std::tuple<ScalarOp, NodeId, std::vector<int>>, NodeId> reductions_;
};

}  // namespace

Graph stage_reductions(Graph graph, std::int64_t least_elements) {
  Stager stager(least_elements);
  if (std::ranges::none_of(graph.nodes, [&](const Node& node) {
        return !node.operands.empty() && stager.stages_of(node, graph[node.operands[0]].shape);
      })) {
    return graph;
  }
  return remove_dead_code(rebuild(graph, [&](NodeId, Node node, std::vector<Node>& nodes) {
    return stager.add(std::move(node), nodes);
  }));
}

}  // namespace braze::graph
