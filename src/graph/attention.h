// Attention and its gradients: matmuls on both sides of a pointwise formula, whose matrices of
// scores are never stored. Only find_attention makes it.
//
// For each batch and head, the *products* are matrices of rows by columns, such as q k'. A formula
// turns them into *weights*, each of which multiplies a matrix of *values*. In attention itself the
// rows are queries, the columns are keys, and the weights pass through a softmax. The gradients of
// keys and values have their queries along the columns.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace braze::graph {

/// Where [batch, heads, rows, size] lies among the elements of a dense tensor.
struct HeadMatrix {
  /// Which operand or result that is.
  int tensor;
  std::int64_t size;
  /// The first element, and the strides. A row's elements are neighbours.
  sym::Expr first;
  sym::Expr batch;
  sym::Expr head;
  sym::Expr row;
  /// Grouped-query attention: so many heads in a row share one matrix.
  std::int64_t group = 1;

  sym::Expr offset(const sym::Expr& batch_index, const sym::Expr& head_index,
                   const sym::Expr& row_index) const {
    return first + batch_index * batch + head_index / group * head + row_index * row;
  }

  bool operator==(const HeadMatrix&) const = default;
};

/// All but the formula.
struct AttentionLayout {
  /// rows * columns'.
  struct Product {
    HeadMatrix rows;
    HeadMatrix columns;
  };

  /// Along the columns. It has one product and one matrix of values.
  struct Softmax {
    /// The rows whose result is zeros, where it would be NaN.
    enum class Zeroed : std::uint8_t { none, seeing_no_key, with_any_nan };

    Zeroed zeroed = Zeroed::none;
    /// The formula has one more output, which multiplies the probabilities, as dropout does.
    bool has_factor = false;
    /// After the factor comes an output that is 0 where a weight is 0 by choice, and so even if its
    /// probability is NaN.
    bool has_choice = false;
    /// The formula's last output is the same along each row: a score that has no value.
    bool has_sink = false;
    /// There are two more results, as f32[batch, heads, rows]: the row max, and the sum of
    /// exp(score - row max).
    bool has_statistics = false;
  };

  sym::Expr batch;
  sym::Expr heads;
  sym::Expr rows;
  sym::Expr columns;

  /// All of these matrices have one type.
  std::vector<Product> products;
  std::vector<HeadMatrix> values;
  /// One for each of the values.
  std::vector<HeadMatrix> results;
  std::optional<Softmax> softmax;

  Shape scores() const { return {batch, heads, rows, columns}; }
};

struct AttentionOperation {
  AttentionLayout layout;
  std::vector<TensorType> operands;

  /// Its inputs are the products, and then the operands that `reads` lists. Its outputs begin with
  /// the weights. Products and outputs are f32, in the shape of the scores. It has the sizes of the
  /// graph around it, and no reduction.
  Graph formula;
  std::vector<int> reads;
};

/// What an Attention node means, in other operations. The graph has the sizes of the node's own.
Graph definition_of(const Node& attention);

}  // namespace braze::graph
