// Where the elements of a view lie among those of the dense tensor that it is a view of.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace braze::graph {

struct Strided {
  struct Run {
    sym::Expr size;
    sym::Expr stride;
  };
  /// An axis that a reshape has made of several has a run for each, the outermost first. One of
  /// size 1 has none.
  using Axis = std::vector<Run>;

  static Strided dense(const Shape& shape);

  /// After one more view of a tensor of this shape, if strides can express it.
  std::optional<Strided> through(const Node& view, const Shape& shape) const;

  /// Its runs, with neighbours joined where one stride serves both.
  Axis runs(std::size_t axis) const;

  sym::Expr first;
  std::vector<Axis> axes;
};

}  // namespace braze::graph
