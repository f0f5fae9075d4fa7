// Goes once from the outputs back to the inputs, and gathers what each node's readers need of it.
#include "fusion/precision.h"

#include <algorithm>

#include "base/dtype.h"
#include "fusion/partition.h"

namespace braze::fusion {
namespace {

using enum ScalarOp;

enum class Accuracy : std::uint8_t {
  /// The accuracy of a 16-bit float.
  half,
  /// And x / x is 1, since a sum may cancel all but the error of a quotient or a root.
  half_with_exact_quotients,
  single,
};

struct Need {
  /// Whether a reader tells the bits of a 16-bit float from those of the f32 that carries it.
  bool bits = false;
  Accuracy accuracy = Accuracy::half;
};

bool is_retype(const graph::Node& node) {
  return node.as<graph::Pointwise>() != nullptr && !node.as<graph::Pointwise>()->rounds;
}

/// Whether the node's elements are its operands' own, so that whoever reads its bits reads theirs.
bool passes_on(const graph::Node& node) {
  const std::optional<ScalarOp> op = node.scalar_op();
  return !op || only_chooses(*op) || is_retype(node);
}

/// Whether the result jumps where an operand changes by a single bit.
bool is_discontinuous(const graph::Node& node, ScalarOp op) {
  return info(op).rule == TypeRule::comparison || op == bitcast ||
         (op == cast && (!is_float(node.type) || is_fp8(node.type))) || op == floor || op == ceil ||
         op == trunc || op == round || op == trunc_mod;
}

/// What a node needs of its operands, if it is to meet this need itself.
Need need_of_operands(const graph::Node& node, Need own) {
  if (is_barrier(node) || node.is_selection()) {
    return {true, Accuracy::single};
  }
  if (passes_on(node)) {
    return own;
  }

  const ScalarOp op = *node.scalar_op();
  if (is_discontinuous(node, op)) {
    return {true, Accuracy::single};
  }
  // No value of these but at 0 is a round number, which a later sum could cancel.
  if ((op == erf || op == tanh || op == sigmoid) && own.accuracy != Accuracy::single) {
    return {};
  }
  const Accuracy least = op == sin || op == cos                ? Accuracy::single
                         : op == add || op == sub || op == fma ? Accuracy::half_with_exact_quotients
                                                               : Accuracy::half;
  return {op == cast, std::max(own.accuracy, least)};
}

bool allows_approximation(const graph::Node& node, Accuracy accuracy) {
  const std::optional<ScalarOp> op = node.scalar_op();
  if (!op || !info(*op).costly || compute_type(node.type) != f32) {
    return false;
  }
  return op == div || op == sqrt ? accuracy == Accuracy::half : accuracy != Accuracy::single;
}

}  // namespace

std::vector<schedule::Precision> decide_precisions(const graph::Graph& graph,
                                                   const std::vector<bool>& stored) {
  std::vector<Need> needs(graph.nodes.size());
  for (const graph::OutputPort& port : graph.outputs) {
    needs[port.node].accuracy = Accuracy::single;
  }

  std::vector<schedule::Precision> precisions(graph.nodes.size());
  for (auto id = static_cast<graph::NodeId>(graph.nodes.size()); id-- > 0;) {
    const graph::Node& node = graph[id];
    Need need = needs[id];
    if (is_half(node.type)) {
      const bool is_cast = node.scalar_op() == cast && !is_retype(node);
      need.bits = need.bits || stored[id] || is_cast;
      need.accuracy =
          std::min(need.accuracy, need.bits ? Accuracy::half : Accuracy::half_with_exact_quotients);
      // A view of a rounded value is rounded already.
      precisions[id].is_rounded = need.bits && (!passes_on(node) || is_retype(node) ||
                                                node.as<graph::Dequantize>() != nullptr);
    }
    precisions[id].is_approximate = allows_approximation(node, need.accuracy);

    const Need passed = need_of_operands(node, need);
    for (const graph::NodeId operand : node.operands) {
      needs[operand].bits = needs[operand].bits || passed.bits;
      needs[operand].accuracy = std::max(needs[operand].accuracy, passed.accuracy);
    }
  }
  return precisions;
}

}  // namespace braze::fusion
