#include "fusion/cost.h"
#include "fusion/partition.h"

#include <algorithm>

#include "schedule/formula/exact_indices.h"

namespace braze::fusion {
namespace {

/// A division or an exponential takes about this many instructions.
constexpr int costly_operations = 8;

/// A GPU does about twice this for each element that it moves in and out at the speed of memory.
/// The bound also keeps repeated terms from multiplying.
constexpr int max_repeated_operations = 16;

/// A row of so many elements fills enough of a vector.
constexpr int least_long_row = 8;

/// Costs stop growing here.
constexpr int ceiling = 1 << 10;

/// Cost::index_operations, given those of all earlier nodes.
std::optional<int> count_index_operations(const graph::Node& node, const std::vector<Cost>& costs) {
  const std::optional<ScalarOp> op = node.scalar_op();
  const bool is_arithmetic =
      node.as<graph::Pointwise>() != nullptr && schedule::is_exact_on_indices(*op);
  if ((node.type != i64 && node.type != boolean) || !(is_view(node) || is_arithmetic)) {
    return std::nullopt;
  }

  int count = is_arithmetic ? 1 : 0;
  for (const graph::NodeId operand : node.operands) {
    if (!costs[operand].index_operations) {
      return std::nullopt;
    }
    count += *costs[operand].index_operations;
  }
  return count <= schedule::max_index_operations ? std::optional(count) : std::nullopt;
}

bool gathers_long_rows(const graph::Graph& graph, const graph::Node& node) {
  const auto* gather = node.as<graph::Gather>();
  return gather != nullptr && gather->axis + 1 < std::ssize(graph[node.operands[0]].shape) &&
         node.shape.back().bounds().upper >= least_long_row;
}

}  // namespace

bool is_view(const graph::Node& node) {
  if (node.as<graph::Reduce>() != nullptr || node.as<graph::Pointwise>() != nullptr ||
      node.as<graph::Scan>() != nullptr || node.is_selection()) {
    return false;
  }
  return node.operands.size() <= 1;
}

std::vector<Cost> estimate_costs(const graph::Graph& graph) {
  std::vector<Cost> costs;
  costs.reserve(graph.nodes.size());
  std::vector<bool> is_output(graph.nodes.size());
  for (const graph::OutputPort& port : graph.outputs) {
    is_output[source_of(graph, port.node)] = true;
  }

  for (const graph::Node& node : graph.nodes) {
    const bool reduces = node.as<graph::Reduce>() != nullptr;
    if (reduces || node.as<graph::Input>() != nullptr ||
        is_constant(graph, static_cast<graph::NodeId>(costs.size())) || is_barrier(node) ||
        node.as<graph::Result>() != nullptr || node.as<graph::Scan>() != nullptr ||
        node.as<graph::Scatter>() != nullptr || node.is_selection()) {
      costs.push_back({0, static_cast<int>(size_of(node.type)), reduces});
      continue;
    }

    if (const std::optional<int> count = count_index_operations(node, costs)) {
      costs.push_back({.operations = std::min(*count, 1), .index_operations = count});
      continue;
    }

    const auto* pointwise = node.as<graph::Pointwise>();
    Cost cost{is_view(node)                                        ? 0
              : pointwise != nullptr && info(pointwise->op).costly ? costly_operations
                                                                   : 1};
    for (auto operand = node.operands.begin(); operand != node.operands.end(); ++operand) {
      if (std::find(node.operands.begin(), operand, *operand) == operand) {
        cost.operations = std::min(cost.operations + costs[*operand].operations, ceiling);
        cost.bytes = std::min(cost.bytes + costs[*operand].bytes, ceiling);
        cost.follows_reduction |= costs[*operand].follows_reduction;
        cost.gathered_rows = std::min(cost.gathered_rows + costs[*operand].gathered_rows, ceiling);
      }
    }
    if (pointwise == nullptr && node.as<graph::Reshape>() == nullptr) {
      cost.gathered_rows = gathers_long_rows(graph, node) ? 1 : 0;
    }

    // What is broadcast is small, and computed once for many elements.
    if (node.as<graph::Broadcast>() != nullptr) {
      cost = {std::min(cost.operations, 1)};
    }
    // Its readers find it in memory.
    if (is_output[costs.size()]) {
      cost = {0, static_cast<int>(size_of(node.type)), cost.follows_reduction};
    }
    costs.push_back(cost);
  }
  return costs;
}

bool is_worth_repeating(const graph::Node& node, const Cost& cost, int places) {
  // A stored node is computed and written in one place, and read in the others.
  return cost.operations <= max_repeated_operations &&
         (places - 1) * cost.bytes < places * static_cast<int>(size_of(node.type));
}

bool is_cheap(const Cost& cost) {
  return cost.operations < costly_operations;
}

}  // namespace braze::fusion
