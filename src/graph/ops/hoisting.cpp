#include "graph/ops/hoisting.h"

#include <algorithm>
#include <map>

#include "base/format.h"
#include "base/overloaded.h"
#include "graph/control_flow.h"
#include "graph/passes/rewrites.h"

namespace braze::graph {
namespace {

/// How a node of the body differs between steps.
enum class Varies : std::uint8_t {
  never,
  /// With the scanned rows alone, so all its values can be made at once, along a new first axis.
  by_row,
  /// Or it is a node that is not moved.
  otherwise,
};

class Hoister {
 public:
  Hoister(const Loop& loop, const Region& body, std::span<const Value> operands)
      : loop_(loop), body_(body), outer_(operands[0].builder()) {
    for (std::size_t i = loop.carried; i < operands.size(); ++i) {
      const NodeId input = body.graph.inputs[1 + i].node;
      varies_[input] = i < loop.carried + loop.scanned ? Varies::by_row : Varies::never;
      outside_.emplace(input, operands[i]);
    }
  }

  /// For each matmul that can be hoisted, its results of all steps.
  std::map<NodeId, Value> run() && {
    const auto count = static_cast<NodeId>(body_.graph.nodes.size());
    for (NodeId id = 0; id < count; ++id) {
      varies_[id] = classify(id);
    }

    std::vector<bool> is_needed(count);
    for (NodeId id = count; id-- > 0;) {
      is_needed[id] = is_needed[id] || is_hoisted(id);
      for (const NodeId operand : body_.graph[id].operands) {
        is_needed[operand] = is_needed[operand] || is_needed[id];
      }
    }

    std::map<NodeId, Value> hoisted;
    for (NodeId id = 0; id < count; ++id) {
      if (is_needed[id]) {
        outside_.insert_or_assign(id, made_outside(id));
      }
      if (is_hoisted(id)) {
        hoisted.emplace(id, outside_.at(id));
      }
    }
    return hoisted;
  }

 private:
  bool is_hoisted(NodeId id) const {
    return body_.graph[id].as<Matmul>() != nullptr && varies_[id] == Varies::by_row;
  }

  bool has_only_outer_sizes(const Node& node) const {
    Symbols symbols;
    symbols.add(node);
    return std::ranges::all_of(symbols.in_order(), [&](const sym::Expr& symbol) {
      return symbol != loop_.counter && std::ranges::count(body_.sizes(), symbol) != 0;
    });
  }

  Varies classify(NodeId id) const {
    const Node& node = body_.graph[id];
    if (!has_only_outer_sizes(node) || node.shape.size() >= max_rank) {
      return Varies::otherwise;
    }
    Varies most = Varies::never;
    for (const NodeId operand : node.operands) {
      most = std::max(most, varies_[operand]);
    }

    return match(
        node.operation, [&](const Input&) { return varies_[id]; },
        [&](const Constant&) { return most; }, [&](const Fill&) { return most; },
        [&](const Reshape&) { return most; }, [&](const Broadcast&) { return most; },
        [&](const Transpose&) { return most == Varies::never ? most : Varies::otherwise; },
        [&](const Pointwise& pointwise) {
          const bool keeps_type = body_.graph[node.operands[0]].type == node.type;
          return keeps_type && pointwise.op != ScalarOp::cast ? most : Varies::otherwise;
        },
        [&](const Matmul& matmul) {
          const bool is_plain = node.shape.size() == 2 && !matmul.a_transposed &&
                                body_.graph[node.operands[0]].type == node.type;
          return is_plain && varies_[node.operands[1]] == Varies::never ? most : Varies::otherwise;
        },
        [](const auto&) { return Varies::otherwise; });
  }

  Shape shape_outside(NodeId id) const {
    Shape shape = body_.graph[id].shape;
    if (varies_[id] == Varies::by_row) {
      shape.insert(shape.begin(), loop_.steps);
    }
    return shape;
  }

  Value made_outside(NodeId id) const {
    const Node& node = body_.graph[id];
    const Shape shape = shape_outside(id);
    std::vector<Value> operands;
    std::ranges::for_each(node.operands, [&](NodeId x) { operands.push_back(outside_.at(x)); });

    return match(
        node.operation,
        [&](const Constant& constant) { return outer_.constant(node.type, shape, constant.data); },
        [&](const Fill& fill) { return outer_.fill(fill.value, shape); },
        [&](const Reshape&) { return outer_.reshape(operands[0], shape); },
        [&](const Broadcast&) { return outer_.broadcast(operands[0], shape); },
        [&](const Transpose& order) { return outer_.transpose(operands[0], order.permutation); },
        [&](const Pointwise& pointwise) { return outer_.pointwise(pointwise.op, operands); },
        [&](const Matmul& matmul) {
          const Shape rows = {shape[0] * shape[1], operands[0].size(-1)};
          return outer_.reshape(
              outer_.matmul(outer_.reshape(operands[0], rows), operands[1], matmul), shape);
        },
        [&](const auto&) { return outer_.reshape(outside_.at(id), shape); });
  }

  const Loop& loop_;
  const Region& body_;
  Builder& outer_;
  std::vector<Varies> varies_ = std::vector(body_.graph.nodes.size(), Varies::otherwise);
  std::map<NodeId, Value> outside_;
};

}  // namespace

void hoist_matmuls(Loop& loop, RegionPointer& body, std::vector<Value>& operands) {
  if (loop.scanned == 0) {
    return;
  }
  const std::map<NodeId, Value> hoisted = Hoister(loop, *body, operands).run();
  if (hoisted.empty()) {
    return;
  }

  Graph graph = body->graph;
  for (const auto& [id, results] : hoisted) {
    Node& node = graph.nodes[id];
    node = {Input{}, {}, node.type, node.shape};

    const auto position = static_cast<std::ptrdiff_t>(loop.carried + loop.scanned++);
    graph.inputs.insert(graph.inputs.begin() + 1 + position,
                        {format("$hoisted{}", id), id, node.shape, {}});
    operands.insert(operands.begin() + position, results);
  }
  body = region_of(remove_dead_code(std::move(graph)));
}

}  // namespace braze::graph
