// The text form of graphs, which docs/graphs.md describes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "graph/graph.h"

namespace braze::graph {

class Builder;

inline constexpr int text_version = 1;

/// One primitive a line. The elements of a constant that has more than `max_elements` are left out,
/// which suits a dump; such text does not parse.
std::string to_text(const Graph& graph, std::int64_t max_elements = INT64_MAX);

/// `origin` is what errors call the text.
Graph parse_graph(std::string_view text, const std::string& origin = "graph");

/// Adds the text's graph to a builder, and returns the sizes that it declares.
std::vector<sym::Expr> parse_into(Builder& builder, std::string_view text,
                                  const std::string& origin);

}  // namespace braze::graph
