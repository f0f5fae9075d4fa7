// A plain interpreter of graphs: the oracle of the tests, and the evaluator of constant folding.
//
// Floats of every type stay in double from node to node, outputs included; only a cast rounds.
#pragma once

#include <map>
#include <span>
#include <string>

#include "base/scalar_op.h"
#include "graph/graph.h"
#include "reference/array.h"

namespace braze::reference {

using Arrays = std::map<std::string, Array>;

/// One operation, other than a conversion, on operands of `type`. For select, that is the type of
/// the two choices.
Element apply(ScalarOp op, DType type, std::span<const Element> operands);
Element cast(Element x, DType from, DType to);
/// A cast or a bitcast.
Element convert(ScalarOp op, Element x, DType from, DType to);

/// Any operation on stored numbers, with the result rounded to `result_type`.
Scalar apply(ScalarOp op, std::span<const Scalar> operands, DType result_type);

/// The value that the inputs give each symbol. An input that is missing, or does not match its
/// port, is an error.
graph::Sample bind_sizes(const std::vector<graph::InputPort>& ports, const Arrays& inputs);

/// How floats are added up.
enum class Sums : std::uint8_t {
  in_order,     ///< As by a plain loop, whose error over many like terms grows with their count.
  compensated,  ///< What each addition rounds off is kept, and put back at the end.
};

/// One node, other than an input or control flow, given its operands' values and the call's sizes.
Array run_node(const graph::Node& node, std::span<const Array* const> operands,
               const graph::Sample& sizes, Sums sums = Sums::in_order);

/// A broken guard or requirement is an error, as is an index out of range.
Arrays run(const graph::Graph& graph, const Arrays& inputs);

/// The graph::Evaluator.
SharedBytes evaluate(const graph::Graph& graph);

}  // namespace braze::reference
