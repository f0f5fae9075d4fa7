// An Attention node as the schedules see it: where its matrices lie, and the formula on its scores.
#pragma once

#include "graph/attention.h"
#include "schedule/formula/group.h"

namespace braze::schedule {

/// With row_index() and column_index(), these are the position of a score.
inline Expr attention_batch() {
  return sym::symbol("$batch");
}

inline Expr attention_head() {
  return sym::symbol("$head");
}

struct AttentionGroup {
  /// Its matrices name buffers.
  graph::AttentionLayout layout;
  /// It has no axes, and a write for each output. Its buffers are the node's results, its operands,
  /// and perhaps a status. Its spans are only their sizes.
  Formula formula;

  /// What the formula reads for a product, which has no memory.
  static constexpr int product_buffer(std::size_t product) {
    return -1 - static_cast<int>(product);
  }
};

/// Over the graph's own symbols, with no sizes listed. The precisions are those of its formula.
AttentionGroup inline_attention(const graph::Node& node, std::span<const Precision> precisions);

void map_expressions(AttentionGroup& group, const std::function<Expr(const Expr&)>& replace);

/// All that tells it from another.
std::string to_string(const AttentionGroup& group);

}  // namespace braze::schedule
