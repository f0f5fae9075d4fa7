#include "schedule/formula/attention.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "schedule/formula/table.h"

namespace braze::schedule {
namespace {

void for_each_operand(auto& layout, const auto& visit) {
  for (auto& [rows, columns] : layout.products) {
    visit(rows);
    visit(columns);
  }
  std::ranges::for_each(layout.values, visit);
}

}  // namespace

AttentionGroup inline_attention(const graph::Node& node, std::span<const Precision> precisions) {
  const graph::AttentionOperation& operation = *node.as<graph::Attention>()->operation;
  const graph::Graph& graph = operation.formula;
  const auto first_operand = static_cast<int>(node.results.size());

  Group scores{operation.layout.scores()};
  for (const graph::OutputPort& port : graph.outputs) {
    scores.outputs.push_back({port.node, true});
  }
  std::vector<graph::NodeId> inputs;
  std::vector<int> buffers;
  const std::size_t products = operation.layout.products.size();
  for (const graph::InputPort& port : graph.inputs) {
    const std::size_t i = inputs.size();
    buffers.push_back(i < products ? AttentionGroup::product_buffer(i)
                                   : first_operand + operation.reads[i - products]);
    inputs.push_back(port.node);
  }
  const Memory memory{[&](graph::NodeId id) { return graph[id].as<graph::Input>() != nullptr; },
                      [](graph::NodeId) { return std::vector<Expr>(); }};
  AttentionGroup group{operation.layout,
                       inline_group(graph, precisions, scores, memory, inputs).formula};
  Formula& formula = group.formula;

  // An axis of size 1 has no index.
  const std::vector<Axis> axes = std::exchange(formula.axes, {});
  const std::array positions = {attention_batch(), attention_head(), row_index(), column_index()};
  sym::Substitution renamed;
  for (std::size_t i = 0; i < positions.size(); ++i) {
    if (scores.domain[i] != 1) {
      const Expr index = axes[renamed.size()].index;
      renamed[index] = positions[i];
    }
  }
  map_expressions(formula, [&](const Expr& expr) { return substitute(expr, renamed); });
  for (Term& term : formula.terms) {
    if (auto* read = std::get_if<Read>(&term.operation)) {
      read->buffer = buffers[read->buffer];
      read->offset = read->buffer < 0 ? column_index() : read->offset;
    }
  }
  for (Write& write : formula.writes) {
    write = {0, 0, write.value, true};
  }

  // The scores and their masks may have far more elements than any index counts.
  formula.spans.clear();
  formula.buffers.clear();
  for (const auto& tensors : {node.results, operation.operands}) {
    for (const auto& [type, shape] : tensors) {
      formula.buffers.push_back(type);
      formula.spans.push_back(product(shape));
    }
  }
  if (formula.status) {
    formula.status = formula.buffers.size();
    formula.buffers.push_back(i64);
  }
  for_each_operand(group.layout,
                   [&](graph::HeadMatrix& matrix) { matrix.tensor += first_operand; });
  return group;
}

void map_expressions(AttentionGroup& group, const std::function<Expr(const Expr&)>& replace) {
  graph::AttentionLayout& layout = group.layout;
  const auto update = [&](auto&... sizes) { ((sizes = replace(sizes)), ...); };
  const auto update_matrix = [&](graph::HeadMatrix& matrix) {
    update(matrix.first, matrix.batch, matrix.head, matrix.row);
  };
  update(layout.batch, layout.heads, layout.rows, layout.columns);
  for_each_operand(layout, update_matrix);
  std::ranges::for_each(layout.results, update_matrix);
  map_expressions(group.formula, replace);
}

std::string to_string(const AttentionGroup& group) {
  const graph::AttentionLayout& layout = group.layout;
  std::string text = braze::format("attention [{}]\n", join(layout.scores()));
  if (const auto& softmax = layout.softmax) {
    text += braze::format("softmax {} {} {} {} {}\n", static_cast<int>(softmax->zeroed),
                          softmax->has_factor, softmax->has_choice, softmax->has_sink,
                          softmax->has_statistics);
  }
  const auto describe = [&](const graph::HeadMatrix& matrix) {
    text += braze::format("{} at b{}[{}]\n", matrix.size, matrix.tensor,
                          matrix.offset(attention_batch(), attention_head(), row_index()));
  };
  for_each_operand(layout, describe);
  std::ranges::for_each(layout.results, describe);
  return text + to_string(group.formula);
}

}  // namespace braze::schedule
