// The tensor IR: a list of operations over symbolic shapes, each after its operands.
//
// Nodes are made by graph::Builder, which checks them. All broadcasting is explicit, and no
// operation converts types but the cast. Inside a kernel, 16-bit floats are carried as f32;
// fusion/precision.h decides which of them are rounded.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/file.h"
#include "base/scalar_op.h"
#include "graph/provenance.h"
#include "symbolic/expr.h"
#include "symbolic/requirement.h"

namespace braze::graph {

using Shape = std::vector<sym::Expr>;

/// A position in Graph::nodes.
using NodeId = std::int32_t;

/// What the caller passes for one of Graph::inputs.
struct Input {};

/// Dense row-major data of a constant shape, which need not be aligned.
struct Constant {
  SharedBytes data;
};

/// Every element is `value`.
struct Fill {
  Scalar value;
};

/// Every element is a size, converted to the node's type.
struct Size {
  sym::Expr value;
};

/// Every element is its own index along `axis`, converted to the node's type.
struct Iota {
  int axis;
};

/// The operands all have the node's shape. A cast converts to the node's type.
struct Pointwise {
  ScalarOp op;
  /// If not, this is a cast between f32 and a 16-bit float that carries the value on as it is.
  bool rounds = true;
};

/// The same elements in the same row-major order.
struct Reshape {};

/// Axis i of the result is axis permutation[i] of the operand.
struct Transpose {
  std::vector<int> permutation;
};

/// The operand has the same rank, and each of its sizes is the result's or 1. Which of the two may
/// depend on the call; once a graph is specialised, each is the same expression or the constant 1.
struct Broadcast {};

/// Along each axis, element i is the operand's starts[axis] + i * steps[axis], which exists.
struct Slice {
  std::vector<sym::Expr> starts;
  std::vector<std::int64_t> steps;
};

/// Of at most max_concat_operands operands; the builder nests longer ones.
struct Concat {
  int axis;
};

inline constexpr int max_concat_operands = 16;

/// (data, indices): `axis` of the data is replaced by all the axes of the integer indices. An index
/// outside [0, size) fails the run.
struct Gather {
  int axis;
};

/// (data, indices): the result has the indices' shape, and takes each element from the same place
/// in the data, except along `axis`. An index outside [0, size) fails the run.
struct GatherElements {
  int axis;
};

/// Combines with add, mul, max or min along the sorted `axes`, which stay with size 1. An empty
/// reduction gives the operation's identity.
struct Reduce {
  ScalarOp op;
  std::vector<int> axes;
};

/// Each element is the operand's, combined by add, mul, max or min with all before it on `axis`.
struct Scan {
  ScalarOp op;
  int axis;
  /// With add: the elements and the results are the logarithms of the terms and of their sums.
  bool is_logarithmic = false;
};

/// Along `axis`, the positions of the operand's elements in their sorted order, as i64, or the
/// first so many of them. Equal elements keep their order, the two zeros are equal, and NaN is
/// greatest.
struct Sort {
  int axis;
  bool descending = false;
};

inline constexpr std::int64_t max_sorted_length = (std::int64_t{1} << 31) - (1 << 27);

/// From bool [..., n, n] to bool [..., n]. Candidate j is kept unless `limit` are kept before it,
/// or the operand holds at [i, j] for some kept i < j. Nothing else of the operand is read.
struct Suppress {
  sym::Expr limit;
};

/// (data, indices, updates): the data, with each update at its own place, except that along `axis`
/// its index says where. The last two have one shape, which off the axis is no larger than the
/// data's. An index outside [0, size) fails the run.
struct Scatter {
  /// Add, mul, max or min, in any order, on no 16-bit float. Without one, an update replaces the
  /// element, and of several for one element any may stay.
  std::optional<ScalarOp> op;
  int axis;
};

/// (codes, scales, and perhaps zero points): a matrix of floats whose rows are stored in blocks.
/// Each row of the codes is bytes that hold whole blocks, the lowest bits first, of which the last
/// may be cut short. The others have an element for each block, and the scales have the node's
/// type. An element is (code - zero point) * scale, computed in f32.
struct Dequantize {
  /// 2, 4 or 8.
  int bits;
  std::int64_t block;
  /// If there are any: what each code stands for, in place of its distance from the zero point.
  std::vector<float> levels = {};

  int default_zero() const { return 1 << (bits - 1); }
  bool operator==(const Dequantize&) const = default;
};

/// [..., m, k] by [..., k, n], with equal batch sizes. A transposed operand has its last two axes
/// the other way round. The operands have the node's type, or it *widens*: i8 and u8 in any mix
/// give i32, and 8-bit floats give f32.
struct Matmul {
  bool a_transposed = false;
  bool b_transposed = false;
  /// The first operand may be rounded to i8, with a scale for each row or each block of one.
  bool allows_int8 = false;
};

/// (x, weights), with their channels last, as base/convolution.h defines it. The node's shape says
/// how far the result reaches. There is a stride, a dilation and a padding for each axis of space.
/// It may widen as a Matmul does.
struct Convolution {
  std::vector<std::int64_t> strides;
  std::vector<std::int64_t> dilations;
  std::vector<sym::Expr> before;
  std::int64_t groups = 1;
  bool transposed = false;
};

/// (x, and perhaps weights): a pool or a depthwise convolution. x is [planes, space..., channels].
/// Each channel of each plane is combined, in the node's type, under a window that slides as a
/// Convolution's does. Padding takes no part. Only a sum has weights. They are [sets, kernel...,
/// channels], and plane p has set p % sets.
struct Window {
  /// Add or max.
  ScalarOp combine;
  Shape kernel;
  std::vector<std::int64_t> strides;
  std::vector<std::int64_t> dilations;
  std::vector<sym::Expr> before;
  bool transposed = false;
};

struct AttentionOperation;

/// Attention or one of its gradients, which graph/attention.h describes. Its outputs are
/// Node::results.
struct Attention {
  std::shared_ptr<const AttentionOperation> operation;
};

struct CustomOperation;

/// A hand-written operation, which graph/ops/custom.h describes. Its outputs are Node::results.
struct Custom {
  std::shared_ptr<const CustomOperation> operation;
  /// A value for each of the operation's symbols.
  std::vector<sym::Expr> sizes;

  sym::Substitution substitution() const;
};

/// One of the results of its only operand. A result that nothing reads needs no such node.
struct Result {
  int index;
};

struct TensorType {
  DType type;
  Shape shape;
};

struct Region;
using RegionPointer = std::shared_ptr<const Region>;

/// The operations that the host takes part in. graph/control_flow.h has their regions. The compiler
/// cuts a graph at them before any pass but remove_dead_code sees it.
struct ControlFlow {
  std::vector<RegionPointer> regions = {};
  /// The symbols that have a value from this node on. Among Node::results, each takes the size of
  /// the first axis that it is, and all other sizes must come out as they are declared.
  std::vector<sym::Expr> defines = {};
  /// What its errors begin with.
  std::string context = {};
};

/// (a small tensor): each element, or a float's bits, becomes the size that one symbol stands for.
struct ReadSizes : ControlFlow {};

/// One result: a u64 of rank 0 that is another each time, as a seed for random numbers.
struct NewSeed : ControlFlow {
  /// What its series starts from, in place of Options::seed.
  std::optional<std::int64_t> origin;
};

/// The results of its region, which takes the operands.
struct Call : ControlFlow {};

/// Calls the first of its two regions where the condition is not 0, and otherwise the second.
struct If : ControlFlow {
  sym::Expr condition;
};

/// (carried..., scanned..., others...): each step calls the region on the carried values, one
/// position along the first axis of each scanned one, and the others. That gives the next carried
/// values, and then some to collect. The results are the last of the former, and the latter
/// stacked.
struct Loop : ControlFlow {
  /// It takes so many at most, or none if this is negative.
  sym::Expr steps;
  std::size_t carried = 0;
  std::size_t scanned = 0;
  /// A symbol of the region alone, for the number of steps so far.
  std::optional<sym::Expr> counter = std::nullopt;
  /// Whether the region's outputs begin with one more, which says if there is to be another step.
  bool is_conditional = false;
  /// The collections of a loop that takes no step.
  std::vector<TensorType> empty = {};
  /// The last so many collections are not stacked, but joined along their parts' first axis, in
  /// which those may differ.
  std::size_t joined = 0;
};

using Operation = std::variant<Input, Constant, Fill, Size, Iota, Pointwise, Reshape, Transpose,
                               Broadcast, Slice, Concat, Gather, GatherElements, Reduce, Scan, Sort,
                               Suppress, Scatter, Dequantize, Matmul, Convolution, Window,
                               Attention, Custom, Result, ReadSizes, NewSeed, Call, If, Loop>;

struct Node {
  Operation operation;
  std::vector<NodeId> operands;
  DType type;
  Shape shape;
  /// Of an operation that can have several. The node itself is then an empty tensor, which only
  /// Result nodes read.
  std::vector<TensorType> results = {};
  /// The builder sets it, and `rebuild` passes it on to what a rewrite puts in the node's place.
  Provenance provenance = {};

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&operation);
  }

  const ControlFlow* control_flow() const;

  /// What it applies, element by element or along axes.
  std::optional<ScalarOp> scalar_op() const {
    return std::visit(
        [](const auto& each) -> std::optional<ScalarOp> {
          if constexpr (requires { each.op; }) {
            return each.op;
          }
          return std::nullopt;
        },
        operation);
  }

  /// Whether it picks among whole rows of its operand, in kernels that store nothing else. The
  /// operand may be computed there.
  bool is_selection() const { return as<Sort>() != nullptr || as<Suppress>() != nullptr; }

  /// Whether it reads each element of its operands many times, and so decides the loops of the
  /// kernel that has it. Other work can only be done as it loads them, or on its result.
  bool is_anchor() const {
    return as<Matmul>() != nullptr || as<Convolution>() != nullptr || as<Window>() != nullptr;
  }
};

struct InputPort {
  std::string name;
  NodeId node;
  /// The shape as the caller sees it. A size that is a symbol not yet bound binds it; any other
  /// must match. Under the guards, it equals the node's shape.
  Shape shape;
  /// For a small tensor that decides sizes: a symbol that each element (a float's bits) binds.
  std::vector<sym::Expr> values;
  /// If the input is state: the position of the output that each call writes over it.
  std::optional<std::size_t> updated_by = std::nullopt;
};

struct OutputPort {
  std::string name;
  NodeId node;
  /// For state that is appended to, such as a KV cache: how much of it is in use after the call.
  sym::Expr length = 0;
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<InputPort> inputs;
  std::vector<OutputPort> outputs;

  /// What was assumed in making this graph. A call that breaks one may still be legal, and needs
  /// another graph, made with that call as its Sample.
  std::vector<sym::Expr> guards;
  /// What any call must meet, given the guards. Unlike them, these may mention what control flow
  /// defines, and are then checked as soon as it has.
  std::vector<sym::Requirement> requirements;

  const Node& operator[](NodeId id) const { return nodes[id]; }
};

/// The node whose result this one picks, or else itself.
inline NodeId producer_of(const Graph& graph, NodeId id) {
  return graph[id].as<Result>() != nullptr ? graph[id].operands[0] : id;
}

/// Whether the node is a matmul whose second operand is a Dequantize with its rows along k. The
/// matmul's kernel decodes that, and it is not stored.
inline bool has_packed_weights(const Graph& graph, NodeId id) {
  const auto* matmul = graph[id].as<Matmul>();
  return matmul != nullptr && matmul->b_transposed &&
         graph[graph[id].operands[1]].as<Dequantize>() != nullptr &&
         graph[graph[id].operands[1]].shape[1].constant();
}

/// The sizes of one call: a constant for each symbol that the inputs bind.
using Sample = sym::Substitution;

}  // namespace braze::graph
