#include "graph/attention.h"

#include <cmath>

#include "graph/passes/rebuild.h"

namespace braze::graph {
namespace {

using enum ScalarOp;
using sym::Expr;

class Definer : Appender {
 public:
  explicit Definer(const Node& node)
      : node_(node), operation_(*node.as<Attention>()->operation), layout_(operation_.layout) {
    nodes_ = &graph_.nodes;
  }

  Graph run() && {
    for (const auto& [type, shape] : operation_.operands) {
      graph_.inputs.push_back({"", append({Input{}, {}, type, shape}), shape});
    }

    std::vector<NodeId> weights = formula_outputs();
    std::vector<NodeId> statistics;
    if (layout_.softmax) {
      weights = {probabilities(weights, statistics)};
    }
    for (std::size_t i = 0; i < weights.size(); ++i) {
      graph_.outputs.push_back({"", weighted(weights[i], i)});
    }
    for (const NodeId id : statistics) {
      graph_.outputs.push_back({"", append({Reshape{}, {id}, f32, node_.results.back().shape})});
    }
    return std::move(graph_);
  }

 private:
  NodeId apply(ScalarOp op, const std::vector<NodeId>& operands) {
    const Node& last = at(operands.back());
    const DType type = info(op).rule == TypeRule::comparison ? boolean : last.type;
    return append({Pointwise{op}, operands, type, last.shape});
  }

  NodeId converted(NodeId id, DType type) {
    return append({Pointwise{cast}, {id}, type, at(id).shape});
  }

  NodeId number(double value) {
    return append({Fill{Scalar::from_double(f32, value)}, {}, f32, layout_.scores()});
  }

  NodeId gathered(const HeadMatrix& matrix, const Expr& rows) {
    const Shape shape = {layout_.batch, layout_.heads, rows, matrix.size};
    const auto size = [&](const Expr& value) { return append({Size{value}, {}, i64, shape}); };
    const auto position = [&](int axis) { return append({Iota{axis}, {}, i64, shape}); };

    NodeId offset = apply(add, {size(matrix.first), position(3)});
    for (const auto& [index, stride] :
         {std::pair(position(0), matrix.batch),
          std::pair(apply(floor_div, {position(1), size(matrix.group)}), matrix.head),
          std::pair(position(2), matrix.row)}) {
      offset = apply(add, {offset, apply(mul, {index, size(stride)})});
    }
    const auto& [type, whole] = operation_.operands[matrix.tensor];
    const NodeId flat = append({Reshape{}, {matrix.tensor}, type, {product(whole)}});
    return append({Gather{0}, {flat, offset}, type, shape});
  }

  std::vector<NodeId> formula_outputs() {
    std::vector<NodeId> inputs;
    for (const auto& [rows, columns] : layout_.products) {
      const NodeId left = converted(gathered(rows, layout_.rows), f32);
      const NodeId right = converted(gathered(columns, layout_.columns), f32);
      inputs.push_back(append({Matmul{false, true}, {left, right}, f32, layout_.scores()}));
    }
    inputs.insert(inputs.end(), operation_.reads.begin(), operation_.reads.end());

    const Graph& formula = operation_.formula;
    std::vector<NodeId> new_ids(formula.nodes.size());
    for (std::size_t port = 0; port < inputs.size(); ++port) {
      new_ids[formula.inputs[port].node] = inputs[port];
    }
    for (NodeId id = 0; id < std::ssize(formula.nodes); ++id) {
      if (Node node = formula[id]; node.as<Input>() == nullptr) {
        renumber_operands(node, new_ids);
        new_ids[id] = append(std::move(node));
      }
    }

    std::vector<NodeId> outputs;
    for (const OutputPort& port : formula.outputs) {
      outputs.push_back(new_ids[port.node]);
    }
    return outputs;
  }

  NodeId probabilities(const std::vector<NodeId>& outputs, std::vector<NodeId>& statistics) {
    const auto& [zeroed, has_factor, has_choice, has_sink, has_statistics] = *layout_.softmax;
    const auto along_rows = [&](ScalarOp op, NodeId id) {
      const Shape shape = {layout_.batch, layout_.heads, layout_.rows, 1};
      const NodeId reduced = append({Reduce{op, {3}}, {id}, f32, shape});
      if (has_statistics) {
        statistics.push_back(reduced);
      }
      return append({Broadcast{}, {reduced}, f32, layout_.scores()});
    };

    NodeId row_max = along_rows(max, outputs[0]);
    row_max = has_sink ? apply(max, {row_max, outputs.back()}) : row_max;
    const NodeId is_blind = apply(equal, {row_max, number(-HUGE_VAL)});
    const NodeId shift = apply(select, {is_blind, number(0), row_max});
    const auto power = [&](NodeId score) { return apply(exp, {apply(sub, {score, shift})}); };

    const NodeId powers = power(outputs[0]);
    NodeId total = along_rows(add, powers);
    total = has_sink ? apply(add, {total, power(outputs.back())}) : total;
    NodeId share = apply(div, {powers, total});

    using enum AttentionLayout::Softmax::Zeroed;
    if (zeroed != none) {
      const NodeId is_zero = zeroed == with_any_nan ? apply(not_equal, {share, share}) : is_blind;
      share = apply(select, {is_zero, number(0), share});
    }
    share = has_factor ? apply(mul, {share, outputs[1]}) : share;
    return has_choice ? apply(select, {apply(equal, {outputs[2], number(0)}), number(0), share})
                      : share;
  }

  NodeId weighted(NodeId weights, std::size_t index) {
    const HeadMatrix& values = layout_.values[index];
    const auto& [type, shape] = node_.results[index];
    const Shape by_head = {layout_.batch, layout_.heads, layout_.rows, values.size};
    const NodeId sums = append(
        {Matmul{}, {converted(weights, type), gathered(values, layout_.columns)}, type, by_head});
    return layout_.results[index].row == values.size
               ? append({Reshape{}, {sums}, type, shape})
               : append({Transpose{{0, 2, 1, 3}}, {sums}, type, shape});
  }

  const Node& node_;
  const AttentionOperation& operation_;
  const AttentionLayout& layout_;
  Graph graph_;
};

}  // namespace

Graph definition_of(const Node& attention) {
  return Definer(attention).run();
}

}  // namespace braze::graph
