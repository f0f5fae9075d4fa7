// Recognising attention by its structure, in any of the ways that exporters write it.
#pragma once

#include <optional>
#include <string_view>
#include <unordered_set>
#include <variant>
#include <vector>

#include "graph/attention.h"

namespace braze::graph::attention {

/// Why attention is not one step, for people to read. Empty if the matmul is no attention at all.
using Refusal = std::string_view;

/// What lies between the matmuls of the products and one matmul with values.
struct Pattern {
  /// The matmul with the values.
  NodeId matmul;
  /// The scores that a softmax takes, or with none the weights themselves.
  NodeId scores;
  /// Whether the matmul takes the weights transposed, so that their last axis has the rows.
  bool is_transposed = false;

  std::vector<NodeId> products;
  /// The nodes up to the scores that are computed from the products, element for element.
  std::unordered_set<NodeId> dependent;

  std::optional<AttentionLayout::Softmax> softmax;
  /// In the shape of the weights.
  std::optional<NodeId> factor;
  std::optional<NodeId> choice;
  /// In that of the row max.
  std::optional<NodeId> sink;
  /// Whether the probabilities are rounded to 16 bits.
  bool is_rounded = false;
};

/// It may append nodes. No head is larger than `largest_head`.
std::variant<Pattern, Refusal> match_pattern(std::vector<Node>& nodes, NodeId matmul,
                                             std::int64_t largest_head);

/// A reduction that attention computes on its way.
struct Statistic {
  NodeId scores;
  /// If not, it is the row max.
  bool is_total;
};

std::optional<Statistic> statistic_of(const std::vector<Node>& nodes, NodeId id);

/// The operand of a cast among f32 and the 16-bit floats.
std::optional<NodeId> recast_operand(const std::vector<Node>& nodes, NodeId id);

}  // namespace braze::graph::attention
