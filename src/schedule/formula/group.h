// What fusion hands to the schedules: some nodes of a graph, to be computed by one kernel.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "schedule/formula/formula.h"

namespace braze::schedule {

struct Group {
  /// A node that the group stores, densely. Its elements correspond, in order, to the points of the
  /// domain, or else to those of the domain's kept axes.
  struct Output {
    graph::NodeId node;
    bool per_element;
  };

  graph::Shape domain;
  /// Every reduction in the group runs along these axes of the domain, up to a reshape, as does its
  /// scan or scatter. A reduction's result is used only in the row that it came from.
  std::vector<int> reduced_axes;
  std::vector<Output> outputs;
  /// The group's one output is a Scatter, whose buffer holds the data already. The domain is that
  /// of the updates.
  bool scatters = false;
  /// Its one node that is an anchor, if any. The group then has no reduction, and each output is
  /// computed from the anchor's element at the same position.
  std::optional<graph::NodeId> anchor = std::nullopt;
};

/// How a node is computed, by every group that computes it.
struct Precision {
  /// A 16-bit float is rounded before anything reads it, rather than carried on in f32.
  bool is_rounded = false;
  /// As in loops::Apply.
  bool is_approximate = false;
};

/// Where the nodes that a group reads lie.
struct Memory {
  /// Whether the group reads the node, rather than computing it.
  std::function<bool(graph::NodeId)> holds;
  /// A node's strides; none if it is dense.
  std::function<std::vector<Expr>(graph::NodeId)> strides;
};

struct Inlined {
  /// Over the graph's own symbols, with no sizes listed.
  Formula formula;
  /// The node in each buffer: those written and then those read. The status buffer comes last.
  std::vector<graph::NodeId> nodes;
};

/// Whether it stacks a few tensors along a new last axis. All of them are then computed together,
/// and share what they have in common.
bool is_short_stack(const graph::Graph& graph, const graph::Node& node);

/// Writes out each output as a function of what is in memory. The buffers start with `nodes`.
Inlined inline_group(const graph::Graph& graph, std::span<const Precision> precisions,
                     const Group& group, const Memory& memory,
                     const std::vector<graph::NodeId>& nodes);

}  // namespace braze::schedule
