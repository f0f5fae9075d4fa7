// What makes the graph of a RandomProgram.
#pragma once

#include <string_view>

#include "graph/graph.h"
#include "support/random_graph.h"

namespace braze::support {

/// With every symbol at this size, a generated graph is legal and small.
inline constexpr std::int64_t typical_size = 8;

/// A symbol named as another with this added is, in each call, either equal to it or 1.
inline constexpr std::string_view twin_suffix = "_or_1";

graph::Graph generate_graph(std::uint64_t seed, const RandomOptions& options);

}  // namespace braze::support
