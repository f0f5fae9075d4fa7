// Where the matrices of attention lie in memory. Splits, transposes and repeated heads become
// strides, and constant scales move to the products.
#pragma once

#include <optional>
#include <vector>

#include "graph/attention.h"
#include "graph/strided.h"

namespace braze::graph::attention {

/// A matmul's operand as a scaled view of a dense node.
struct Source {
  NodeId node;
  /// Of all the matrices as one axis, their rows, and the elements of a row.
  Strided view;
  double scale = 1;

  /// The heads in a batch, if the strides tell the two apart.
  std::optional<sym::Expr> heads() const;
  /// With no tensor yet. Nothing if strides cannot express that split.
  std::optional<HeadMatrix> split(const sym::Expr& batch, const sym::Expr& heads) const;
};

/// Those of that type, the furthest first. With `is_transposed`, the rows are the operand's
/// columns. It may append a node that copies the operand.
std::vector<Source> sources_of(std::vector<Node>& nodes, NodeId operand, bool is_transposed,
                               DType type, bool may_scale);

/// The type of the furthest node that the operand is a view, a multiple or a cast of, with a 16-bit
/// float before f32.
DType narrowest_source_type(const std::vector<Node>& nodes, NodeId operand);

}  // namespace braze::graph::attention
