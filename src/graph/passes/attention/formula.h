// Copies what is done to the scores into a graph of its own, and decides which of that is computed
// again for each score and which is read from memory.
#pragma once

#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "graph/passes/attention/pattern.h"
#include "graph/passes/rebuild.h"

namespace braze::graph::attention {

/// Appends to the nodes of a graph.
class Narrower : Appender {
 public:
  explicit Narrower(std::vector<Node>& nodes) { nodes_ = &nodes; }

  /// The same values, with each broadcast moved after the pointwise work. So a mask that a model
  /// expands at once is computed only along the axes on which it varies. Layers share the result.
  NodeId narrowed(NodeId id) {
    return stretched(narrowed(id, at(id).shape.size(), 0), at(id).shape);
  }

 private:
  NodeId narrowed(NodeId id, std::size_t rank, int depth);
  NodeId stretched(NodeId id, Shape shape);

  std::map<std::pair<NodeId, std::size_t>, NodeId> known_;
};

struct ScoreFormula {
  /// As in AttentionOperation.
  Graph graph;
  /// The node that each input after the products stands for.
  std::vector<NodeId> reads;
};

/// For patterns that share the first one's products. Each product is multiplied by its scale. With
/// `keeps_roundings`, a cast to 16 bits rounds the scores, which are otherwise carried in f32.
ScoreFormula extract_formula(std::vector<Node>& nodes, Narrower& narrower,
                             std::span<const Pattern> patterns, const AttentionLayout& layout,
                             std::span<const double> scales, bool keeps_roundings);

}  // namespace braze::graph::attention
