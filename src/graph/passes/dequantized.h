// Recognises a tensor that is computed from 8-bit codes as (codes - zero point) * scales.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "graph/strided.h"

namespace braze::graph {

/// A node, and the views that are taken of it in turn.
struct Viewed {
  NodeId source;
  std::vector<NodeId> views = {};

  /// Where its elements lie among the source's, if strides can express it.
  std::optional<Strided> layout(const std::vector<Node>& nodes) const;
};

/// A scale or a zero point: a run of the source's elements, which is spread over some axes.
struct Spread {
  NodeId source;
  sym::Expr first;
  /// That of the tensor, but 1 along the axes over which it is spread.
  Shape shape;

  bool is_uniform() const { return sym::product(shape) == 1; }
  /// Its elements, if they are known.
  std::optional<std::vector<double>> values(const std::vector<Node>& nodes) const;
  /// Whether they are known to be all that number.
  bool is(const std::vector<Node>& nodes, double number) const;
};

struct Dequantized {
  Viewed codes;
  DType type;
  /// Of the codes' type, or a constant that this could hold. None if it is known to be 0.
  std::optional<Spread> zero = std::nullopt;
  std::vector<Spread> scales = {};
};

/// Views and exact casts may come between any two steps.
std::optional<Dequantized> find_dequantized(const std::vector<Node>& nodes, NodeId id);

/// The node as a run of another's elements, if it is one.
std::optional<Spread> find_spread(const std::vector<Node>& nodes, NodeId id);

}  // namespace braze::graph
