// Makes graphs from the primitive operations, checking each node as it is made. What depends on
// the call's sizes becomes a requirement. graph/ops/composites.h has operators and the rest of
// NumPy.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/conditions.h"
#include "graph/graph.h"
#include "graph/symbols.h"

namespace braze::graph {

class Builder;

/// A node of a builder, which must outlive it.
class Value {
 public:
  Value(Builder& builder, NodeId id) : builder_(&builder), id_(id) {}

  Builder& builder() const { return *builder_; }
  NodeId id() const { return id_; }

  const Node& node() const;
  DType type() const { return node().type; }
  const Shape& shape() const { return node().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  const sym::Expr& size(int axis) const;

 private:
  Builder* builder_;
  NodeId id_;
};

/// Wherever it takes an axis, a negative one counts from the end.
class Builder {
 public:
  /// Builds a graph that is exact for all sizes, and adds no guards.
  Builder() = default;
  /// Decides each broadcast as it meets it, under a guard, so that sizes stay small.
  explicit Builder(Conditions conditions) : conditions_(std::move(conditions)), decides_(true) {}

  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Value input(const std::string& name, DType type, const Shape& shape,
              const std::vector<sym::Expr>& values = {});
  void output(const std::string& name, Value value);
  /// Makes the input of that name state. Its next value, of the same shape, is an output too.
  void update(const std::string& name, Value value);
  /// For a region: adds the input that binds the symbols of the graph around it, before all others.
  void take_sizes(const std::vector<sym::Expr>& symbols);

  Value constant(DType type, const Shape& shape, SharedBytes data);
  Value fill(Scalar value, const Shape& shape = {});
  Value size(const sym::Expr& value, DType type, const Shape& shape = {});
  Value iota(DType type, const Shape& shape, int axis);

  /// Broadcasts the operands together, as NumPy does.
  Value pointwise(ScalarOp op, const std::vector<Value>& operands);
  /// To the same type it does nothing, unless that is a 16-bit float: then it rounds.
  Value cast(Value x, DType type);
  /// Between f32 and a 16-bit float, it changes only the type, and the value is carried on as it
  /// is. Otherwise it is a cast.
  Value retype(Value x, DType type);
  Value bitcast(Value x, DType type);
  /// The result has `width` elements in a row.
  Value dequantize(const Dequantize& format, Value codes, Value scales, std::optional<Value> zeros,
                   const sym::Expr& width);

  Value reshape(Value x, const Shape& shape);
  Value transpose(Value x, std::vector<int> permutation);
  /// The shape may have more axes, in front.
  Value broadcast(Value x, const Shape& shape);
  Value slice(Value x, const Slice& slice, const Shape& shape);
  Value concat(const std::vector<Value>& parts, int axis);
  Value gather(Value data, Value indices, int axis);
  /// Off the axis, the indices may be smaller than the data.
  Value gather_elements(Value data, Value indices, int axis);

  /// The axes stay, with size 1.
  Value reduce(ScalarOp op, Value x, const std::vector<int>& axes);
  Value scan(ScalarOp op, Value x, int axis, bool is_logarithmic = false);
  /// The first `count` positions.
  Value sort(Value x, Sort sort, const sym::Expr& count);
  Value suppress(Value conflicts, const sym::Expr& limit);
  /// The indices and the updates broadcast together. 16-bit floats are combined in f32.
  Value scatter(std::optional<ScalarOp> op, Value data, Value indices, Value updates, int axis);
  /// The operands have one rank, of 2 or more. Their batch sizes broadcast.
  Value matmul(Value a, Value b, Matmul layout = {}, bool widens = false);
  /// `space` is the result's sizes between its batch and its filters.
  Value convolution(Value x, Value weights, const Convolution& window, const Shape& space,
                    bool widens = false);
  /// The same for a pool or a depthwise convolution, whose result has this type.
  Value sliding_window(Value x, std::optional<Value> weights, const Window& window,
                       const Shape& space, DType type);

  /// The inputs have the operation's types and ranks, and there is a value for each attribute.
  std::vector<Value> custom(const std::shared_ptr<const CustomOperation>& operation,
                            std::vector<Value> inputs, std::vector<sym::Expr> attributes);

  // Control flow. A symbol that nothing has mentioned yet is defined by the results that have it.
  void read_sizes(Value x, const std::vector<sym::Expr>& sizes);
  Value new_seed(std::optional<std::int64_t> origin);
  std::vector<Value> call(const RegionPointer& region, const std::vector<Value>& operands,
                          const std::vector<TensorType>& results);
  std::vector<Value> branch(const sym::Expr& condition, const RegionPointer& then,
                            const RegionPointer& otherwise, const std::vector<Value>& operands,
                            const std::vector<TensorType>& results);
  /// Unless the loop has its empty collections, they follow from the results.
  std::vector<Value> loop(Loop loop, const RegionPointer& body, const std::vector<Value>& operands,
                          const std::vector<TensorType>& results);

  /// All that have been mentioned so far.
  const Symbols& symbols();

  /// The shape to which both broadcast. `operation` is for errors.
  Shape broadcast_shapes(std::string_view operation, const Shape& a, const Shape& b);

  /// That of the nodes that are added from here on.
  void set_provenance(Provenance provenance) { provenance_ = std::move(provenance); }
  const Provenance& provenance() const { return provenance_; }

  Conditions& conditions() { return conditions_; }
  const Conditions& conditions() const { return conditions_; }
  const Node& node(NodeId id) const { return nodes_[id]; }

  /// The graph so far, less its dead code. An input or control flow must bind each symbol.
  Graph finish() const&;
  /// The same with no copy. Only the conditions stay behind.
  Graph finish() &&;

 private:
  Graph graph_of(std::vector<Node> nodes) const;
  Value add(Operation operation, const std::vector<Value>& operands, DType type, Shape shape);
  /// Gives a Result for each.
  std::vector<Value> add_several(Operation operation, const std::vector<Value>& operands,
                                 const std::vector<TensorType>& results);
  template <typename Flow>
  std::vector<Value> add_control_flow(Flow flow, const std::vector<Value>& operands,
                                      const std::vector<TensorType>& results);
  std::vector<sym::Expr> new_symbols(const std::vector<TensorType>& types);
  void check_own(Value value) const;
  void require_sizes(std::string_view operation, const Shape& shape);
  Value view_as(Value x, const Shape& shape);
  Value with_shape(Value x, const Shape& shape, sym::Requirement mismatch);

  sym::Expr broadcast_sizes(const sym::Expr& a, const sym::Expr& b);
  sym::Expr merge_sizes(const sym::Expr& a, const sym::Expr& b);
  sym::Expr size_before_stretching(const sym::Expr& from, const sym::Expr& to,
                                   sym::Requirement mismatch);
  Value stretch(Value x, const Shape& shape, const sym::Requirement& mismatch);

  /// A deque, so that references to shapes stay valid.
  std::deque<Node> nodes_;
  std::vector<InputPort> inputs_;
  std::vector<OutputPort> outputs_;
  std::unordered_set<std::string> input_names_;
  std::unordered_set<std::string> output_names_;

  /// Of so many nodes and requirements: only control flow asks for them.
  Symbols symbols_;
  std::size_t scanned_nodes_ = 0;
  std::size_t scanned_requirements_ = 0;

  Provenance provenance_;
  Conditions conditions_;
  bool decides_ = false;
  /// For each size that an undecided broadcast made, the plain sizes that went into it.
  std::unordered_map<sym::Expr, std::vector<sym::Expr>> merged_sizes_;
};

}  // namespace braze::graph
