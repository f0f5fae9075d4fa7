// Divides a graph into kernels and matmuls.
#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "device/target.h"
#include "fusion/joins.h"
#include "graph/graph.h"
#include "schedule/formula/group.h"

namespace braze::fusion {

/// Groups that do not depend on each other, and that one kernel may be able to serve. Most have
/// only one group.
using HorizontalFusion = std::vector<schedule::Group>;

struct Partition {
  /// In the order in which they run. An anchored group has no company. A NodeId is a node that no
  /// schedule computes, whose step also writes its Result nodes, or else the whole of a join.
  std::vector<std::variant<HorizontalFusion, graph::NodeId>> steps;

  /// For each node, whether it lies in memory: an input, a constant, or the result of a step. A
  /// reshape never does; it is its operand's memory.
  std::vector<bool> stored;
  /// For each result of a step: why, for people to read.
  std::vector<std::string_view> reasons;
  /// Their parts are not stored by themselves.
  std::vector<Join> joins = {};
};

/// The graph must be specialised, and have its copies. Each anchor gets a group, with at most a
/// bias in it. Takes time linear in the graph's size.
Partition partition(const graph::Graph& graph, const device::Target& target);

/// Whether it is a constant, or a concatenation of constants, which is made when a plan is loaded.
bool is_constant(const graph::Graph& graph, graph::NodeId id);

/// Whether its operands and its result lie densely in memory, at least until fuse_with_anchors.
bool is_barrier(const graph::Node& node);

/// The node whose memory this one is, through any reshapes.
graph::NodeId source_of(const graph::Graph& graph, graph::NodeId id);

}  // namespace braze::fusion
