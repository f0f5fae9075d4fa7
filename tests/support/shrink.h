// Makes a failing program small enough to read.
#pragma once

#include <functional>
#include <string>

#include "graph/graph.h"
#include "reference/reference.h"

namespace braze::support {

/// A graph, and a legal call of it.
struct Example {
  graph::Graph graph;
  reference::Arrays inputs;
};

/// Takes operations away and makes sizes smaller, for as long as the example still `fails`. Inputs
/// that stay keep their names.
Example shrink(Example example, const std::function<bool(const Example&)>& fails);

/// Graph text, followed by comments that give the call's sizes and its first values.
std::string to_string(const Example& example);

}  // namespace braze::support
