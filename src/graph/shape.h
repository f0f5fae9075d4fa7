// Small questions about shapes and axes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace braze::graph {

/// "[m, 4]".
std::string shape_text(const Shape& shape);

/// The sizes, if all are constants.
std::optional<std::vector<std::int64_t>> constant_sizes(const Shape& shape);
std::optional<std::int64_t> constant_count(const Shape& shape);

/// The axis in [0, rank), where a negative one counts from the end. `operation` is for errors.
int checked_axis(std::string_view operation, std::int64_t axis, int rank);

/// Each as checked_axis gives it, sorted. None may be there twice.
std::vector<int> checked_axes(std::string_view operation, std::vector<int> axes, int rank);

/// first, first + 1, ..., end - 1.
std::vector<int> axis_range(int first, int end);

/// Every symbol that the graph mentions, once: first those of the inputs, in their order.
std::vector<sym::Expr> symbols_of(const Graph& graph);

}  // namespace braze::graph
