#include "graph/builder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "graph/passes/rewrites.h"
#include "graph/shape.h"
#include "symbolic/length.h"

namespace braze::graph {
namespace {

/// The largest models have some tens of thousands. Unrolled operators can reach this.
constexpr std::size_t max_primitives = 2'000'000;

/// A size that is made from the last one twice, as a slice's may be, doubles with each node.
constexpr int max_size_operations = 10'000;

void check_shape(const Shape& shape, DType type) {
  if (shape.size() > max_rank) {
    fail(ErrorKind::unsupported, "the shape {} has rank {}, and the highest is {}",
         shape_text(shape), shape.size(), max_rank);
  }

  auto bytes = static_cast<std::int64_t>(size_of(type));
  for (const sym::Expr& size : shape) {
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size.constant().value_or(1), 1),
                               &bytes)) {
      fail_argument("the shape {} has too many elements", shape_text(shape));
    }
  }
}

/// Symbols are known by their names alone, and the compiler's own start with '$'.
void check_size_names(const Shape& sizes) {
  for (const sym::Expr& size : sizes) {
    if (size.kind() == sym::Kind::symbol && size.name().starts_with('$')) {
      fail_argument("the name of the size '{}' starts with '$'", size.name());
    }
  }
}

void check_same_type(std::string_view operation, Value a, Value b) {
  if (a.type() != b.type()) {
    fail_argument("{}: the operands {}{} and {}{} differ in type", operation, a.type(),
                  shape_text(a.shape()), b.type(), shape_text(b.shape()));
  }
}

void check_accepted(ScalarOp op, Value x) {
  if (!accepts(op, x.type())) {
    fail_argument("{} is not defined on {}{}", op, x.type(), shape_text(x.shape()));
  }
}

/// The type of a matmul or a convolution of these operands.
DType sum_type(std::string_view operation, Value a, Value b, bool widens) {
  if (!widens) {
    check_same_type(operation, a, b);
    if (is_fp8(a.type())) {
      fail_argument("{0}: sums cannot be {1}; widening_{0} gives f32", operation, a.type());
    }
    return a.type();
  }
  if (!(is_byte(a.type()) && is_byte(b.type())) && !(is_fp8(a.type()) && is_fp8(b.type()))) {
    fail_argument("widening_{}: {} and {} are not both 8-bit integers, or both 8-bit floats",
                  operation, a.type(), b.type());
  }
  return is_byte(a.type()) ? i32 : f32;
}

void check_format(const Dequantize& format, bool has_zeros) {
  const auto& [bits, block, levels] = format;
  if ((bits != 2 && bits != 4 && bits != 8) || block < 1 || block > INT32_MAX ||
      block * bits % 8 != 0) {
    fail_argument(
        "dequantize: {} codes of {} bits are not a block of whole bytes, with 2, 4 or 8 bits each",
        block, bits);
  }
  if (!levels.empty() && (bits == 8 || has_zeros || std::ssize(levels) != 1 << bits)) {
    fail_argument("dequantize: levels are one for each code of 2 or 4 bits, with no zero points");
  }
}

bool are_steps(const std::vector<std::int64_t>& steps, std::size_t axes) {
  return steps.size() == axes && std::ranges::min(steps) >= 1;
}

void check_indices(std::string_view operation, Value indices) {
  if (!is_integer(indices.type())) {
    fail_argument("{}: the indices are {}, not integers", operation, indices.type());
  }
}

void check_symbols_are_bound(const Graph& graph) {
  std::unordered_map<std::string, sym::Expr> bound;
  for (const InputPort& port : graph.inputs) {
    for (const Shape* sizes : {&port.shape, &port.values}) {
      for (const sym::Expr& size : *sizes) {
        if (size.kind() == sym::Kind::symbol) {
          bound.emplace(size.name(), size);
        }
      }
    }
  }

  for (const Node& node : graph.nodes) {
    if (const ControlFlow* flow = node.control_flow()) {
      for (const sym::Expr& symbol : flow->defines) {
        if (!bound.emplace(symbol.name(), symbol).second) {
          fail_argument("an input has the size '{}', which is defined before", symbol.name());
        }
      }
    }
  }

  for (const sym::Expr& symbol : symbols_of(graph)) {
    if (!bound.contains(symbol.name())) {
      fail_argument("no input has '{}' as a size, so no call can give it a value", symbol.name());
    }
  }
}

/// The condition that `count` elements from `start`, `step` apart, lie in [0, size).
sym::Expr slice_fits(const Conditions& conditions, const sym::Expr& size, const sym::Expr& start,
                     const sym::Expr& count, std::int64_t step) {
  const sym::Expr last = start + (count - 1) * step;
  const sym::Expr inside = step > 0 ? sym::both(sym::less_equal(0, start), sym::less(last, size))
                                    : sym::both(sym::less_equal(0, last), sym::less(start, size));
  return conditions.proves(inside) ? 1 : sym::any_of({sym::equal(count, 0), inside});
}

void check_combines(std::string_view operation, ScalarOp op, Value x) {
  if (op != ScalarOp::add && op != ScalarOp::mul && op != ScalarOp::max && op != ScalarOp::min) {
    fail_argument("{}: {} is not add, mul, max or min", operation, op);
  }
  check_accepted(op, x);
}

}  // namespace

const Node& Value::node() const {
  return builder_->node(id_);
}

const sym::Expr& Value::size(int axis) const {
  return shape()[checked_axis("size", axis, rank())];
}

Value Builder::input(const std::string& name, DType type, const Shape& shape,
                     const std::vector<sym::Expr>& values) {
  if (input_names_.contains(name)) {
    fail_argument("there are two inputs named '{}'", name);
  }
  if (!values.empty()) {
    const auto is_symbol = [](const sym::Expr& value) { return value.kind() == sym::Kind::symbol; };
    if (constant_count(shape) != values.size() || !std::ranges::all_of(values, is_symbol)) {
      fail_argument("input '{}': {}{} cannot bind the sizes {}", name, type, shape_text(shape),
                    shape_text(values));
    }
  }

  check_size_names(shape);
  check_size_names(values);
  require_sizes("input", shape);
  const Value value = add(Input{}, {}, type, shape);
  input_names_.insert(name);
  inputs_.push_back({name, value.id(), shape, values});
  return value;
}

void Builder::output(const std::string& name, Value value) {
  check_own(value);
  if (!output_names_.insert(name).second) {
    fail_argument("there are two outputs named '{}'", name);
  }
  outputs_.push_back({name, value.id()});
}

void Builder::update(const std::string& name, Value value) {
  const auto state = std::ranges::find(inputs_, name, &InputPort::name);
  if (state == inputs_.end() || !state->values.empty()) {
    fail_argument("update: '{}' is not an input, or is one that holds sizes", name);
  }
  const Value old(*this, state->node);
  check_same_type("update", old, value);
  const sym::Requirement mismatch = {
      1, "update: {} cannot take the place of {}", {value.shape(), old.shape()}};
  if (value.rank() != old.rank()) {
    fail_argument("{}", explain(mismatch));
  }
  output(name, with_shape(value, old.shape(), mismatch));
  state->updated_by = outputs_.size() - 1;
}

Value Builder::constant(DType type, const Shape& shape, SharedBytes data) {
  require_sizes("constant", shape);
  check_shape(shape, type);
  const auto count = constant_count(shape);
  if (!count || *count * size_of(type) != data.bytes.size()) {
    fail_argument("constant: {} bytes do not make {}{}", data.bytes.size(), type,
                  shape_text(shape));
  }
  return add(Constant{std::move(data)}, {}, type, shape);
}

Value Builder::fill(Scalar value, const Shape& shape) {
  require_sizes("fill", shape);
  return add(Fill{value}, {}, value.type(), shape);
}

Value Builder::size(const sym::Expr& value, DType type, const Shape& shape) {
  require_sizes("size", shape);
  return value.constant() ? fill(Scalar::from_integer(type, value.value()), shape)
                          : add(Size{value}, {}, type, shape);
}

Value Builder::iota(DType type, const Shape& shape, int axis) {
  require_sizes("iota", shape);
  return add(Iota{checked_axis("iota", axis, static_cast<int>(shape.size()))}, {}, type, shape);
}

Value Builder::pointwise(ScalarOp op, const std::vector<Value>& operands) {
  const ScalarOpInfo& row = info(op);
  if (converts(op)) {
    fail_argument("{} needs a type", op);
  }
  if (operands.size() != row.arity) {
    fail_argument("{} takes {} operands, not {}", op, row.arity, operands.size());
  }

  const bool selects = row.rule == TypeRule::selection;
  if (selects && operands[0].type() != boolean) {
    fail_argument("select: the condition is {}, not bool", operands[0].type());
  }
  for (std::size_t i = selects ? 1 : 0; i + 1 < operands.size(); ++i) {
    check_same_type(row.name, operands[i], operands.back());
  }
  check_accepted(op, operands.back());

  Shape shape = operands[0].shape();
  for (const Value operand : operands) {
    check_own(operand);
    shape = broadcast_shapes(row.name, shape, operand.shape());
  }

  std::vector<Value> stretched;
  stretched.reserve(operands.size());
  for (const Value operand : operands) {
    stretched.push_back(broadcast(operand, shape));
  }
  const DType type = row.rule == TypeRule::comparison ? boolean : operands.back().type();
  return add(Pointwise{op}, stretched, type, shape);
}

Value Builder::cast(Value x, DType type) {
  if (x.type() == type) {
    return is_half(type) ? cast(cast(x, f32), type) : x;
  }
  return add(Pointwise{ScalarOp::cast}, {x}, type, x.shape());
}

Value Builder::retype(Value x, DType type) {
  return (x.type() == f32 && is_half(type)) || (is_half(x.type()) && type == f32)
             ? add(Pointwise{ScalarOp::cast, /*rounds=*/false}, {x}, type, x.shape())
             : cast(x, type);
}

Value Builder::bitcast(Value x, DType type) {
  if (size_of(x.type()) != size_of(type) || x.type() == boolean || type == boolean) {
    fail_argument("bitcast: the bits of {} do not make {}", x.type(), type);
  }
  return x.type() == type ? x : add(Pointwise{ScalarOp::bitcast}, {x}, type, x.shape());
}

Value Builder::dequantize(const Dequantize& format, Value codes, Value scales,
                          std::optional<Value> zeros, const sym::Expr& width) {
  check_format(format, zeros.has_value());
  const DType type = scales.type();
  if (codes.type() != u8 || compute_type(type) != f32 ||
      (zeros && zeros->type() != u8 && zeros->type() != type)) {
    fail_argument(
        "dequantize: the codes must be u8, the scales f32, f16 or bf16, and the zero points u8 or "
        "as the scales are");
  }
  require_sizes("dequantize", {width});

  const sym::Expr blocks = ceil_div(width, format.block);
  const auto with_rows_of = [&](Value x, const sym::Expr& length, const std::string& name) {
    const Shape shape = {codes.size(0), length};
    const sym::Requirement mismatch = {
        1, "dequantize: the " + name + " are {}, and must be {}", {x.shape(), shape}};
    if (x.rank() != 2) {
      fail_argument("{}", explain(mismatch));
    }
    return with_shape(x, shape, mismatch);
  };
  std::vector<Value> operands = {
      with_rows_of(codes, blocks * (format.block * format.bits / 8), "codes"),
      with_rows_of(scales, blocks, "scales")};
  if (zeros) {
    operands.push_back(with_rows_of(*zeros, blocks, "zero points"));
  }
  return add(format, operands, type, {codes.size(0), width});
}

Value Builder::reshape(Value x, const Shape& shape) {
  require_sizes("reshape", shape);
  check_shape(shape, x.type());
  conditions_.require({sym::equal(sym::product(x.shape()), sym::product(shape)),
                       "reshape: cannot reshape {} to {}",
                       {x.shape(), shape}});
  return view_as(x, shape);
}

Value Builder::transpose(Value x, std::vector<int> permutation) {
  if (checked_axes("transpose", permutation, x.rank()).size() != x.rank()) {
    fail_argument("transpose: [{}] does not permute the axes of {}", join(permutation),
                  shape_text(x.shape()));
  }

  Shape shape;
  for (int& axis : permutation) {
    axis = checked_axis("transpose", axis, x.rank());
    shape.push_back(x.shape()[axis]);
  }
  return std::ranges::is_sorted(permutation)
             ? x
             : add(Transpose{std::move(permutation)}, {x}, x.type(), shape);
}

Value Builder::slice(Value x, const Slice& slice, const Shape& shape) {
  if (shape.size() != x.rank() || slice.starts.size() != x.rank() ||
      slice.steps.size() != x.rank()) {
    fail_argument("slice: {} needs a start, a step and a size for each axis",
                  shape_text(x.shape()));
  }
  if (std::ranges::count(slice.steps, 0) != 0) {
    fail_argument("slice: a step is 0");
  }

  require_sizes("slice", shape);
  for (int axis = 0; axis < x.rank(); ++axis) {
    conditions_.require({slice_fits(conditions_, x.shape()[axis], slice.starts[axis], shape[axis],
                                    slice.steps[axis]),
                         "slice: {} elements from {} do not lie within {}",
                         {shape, slice.starts, x.shape()}});
  }
  return add(slice, {x}, x.type(), shape);
}

Value Builder::concat(const std::vector<Value>& parts, int axis) {
  if (parts.empty()) {
    fail_argument("concat: there is nothing to join");
  }
  const Value first = parts.front();
  axis = checked_axis("concat", axis, first.rank());

  if (parts.size() > max_concat_operands) {
    std::vector<Value> groups;
    for (std::size_t start = 0; start < parts.size(); start += max_concat_operands) {
      const std::size_t end = std::min(start + max_concat_operands, parts.size());
      groups.push_back(concat({parts.begin() + start, parts.begin() + end}, axis));
    }
    return concat(groups, axis);
  }

  Shape shape = first.shape();
  sym::Expr total = 0;
  std::vector<Value> matched;
  for (const Value part : parts) {
    check_same_type("concat", first, part);
    if (part.rank() != first.rank()) {
      fail_argument("concat: {} and {} differ in rank", shape_text(first.shape()),
                    shape_text(part.shape()));
    }
    shape[axis] = part.shape()[axis];
    total = total + shape[axis];
    matched.push_back(with_shape(part, shape,
                                 {1,
                                  "concat: cannot join {} and {} along axis " + format("{}", axis),
                                  {first.shape(), part.shape()}}));
  }
  shape[axis] = total;
  return parts.size() == 1 ? first : add(Concat{axis}, matched, first.type(), shape);
}

Value Builder::gather(Value data, Value indices, int axis) {
  check_indices("gather", indices);
  axis = checked_axis("gather", axis, data.rank());

  Shape shape = data.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return add(Gather{axis}, {data, indices}, data.type(), shape);
}

Value Builder::gather_elements(Value data, Value indices, int axis) {
  check_indices("gather_elements", indices);
  axis = checked_axis("gather_elements", axis, data.rank());
  if (indices.rank() != data.rank()) {
    fail_argument("gather_elements: the data {} and the indices {} differ in rank",
                  shape_text(data.shape()), shape_text(indices.shape()));
  }

  Shape used = indices.shape();
  used[axis] = data.shape()[axis];
  if (used != data.shape()) {
    for (int i = 0; i < data.rank(); ++i) {
      conditions_.require({sym::less_equal(used[i], data.shape()[i]),
                           "gather_elements: the indices {} are larger than the data {}",
                           {indices.shape(), data.shape()}});
    }
    const Slice corner = {Shape(used.size(), 0), std::vector<std::int64_t>(used.size(), 1)};
    data = add(corner, {data}, data.type(), used);
  }
  return add(GatherElements{axis}, {data, indices}, data.type(), indices.shape());
}

Value Builder::reduce(ScalarOp op, Value x, const std::vector<int>& axes) {
  check_combines("reduce", op, x);

  const Reduce reduction = {op, checked_axes("reduce", axes, x.rank())};
  Shape shape = x.shape();
  for (const int axis : reduction.axes) {
    shape[axis] = 1;
  }
  return axes.empty() ? x : add(reduction, {x}, x.type(), shape);
}

Value Builder::scan(ScalarOp op, Value x, int axis, bool is_logarithmic) {
  check_combines("scan", op, x);
  if (is_logarithmic) {
    check_accepted(ScalarOp::log, x);
  }
  return add(Scan{op, checked_axis("scan", axis, x.rank()), is_logarithmic}, {x}, x.type(),
             x.shape());
}

Value Builder::sort(Value x, Sort sort, const sym::Expr& count) {
  sort.axis = checked_axis("sort", sort.axis, x.rank());
  Shape shape = x.shape();
  const sym::Expr length = std::exchange(shape[sort.axis], count);
  require_sizes("sort", shape);
  conditions_.require({sym::less_equal(count, length),
                       "sort: cannot take the first {} along an axis of {}",
                       {{count}, {length}}});
  conditions_.require({sym::less_equal(length, max_sorted_length),
                       format("sort: an axis of {{}} is longer than {}", max_sorted_length),
                       {{length}}});
  return add(sort, {x}, i64, shape);
}

Value Builder::suppress(Value conflicts, const sym::Expr& limit) {
  if (conflicts.type() != boolean || conflicts.rank() < 2) {
    fail_argument("suppress: {}{} are no matrices of bool", conflicts.type(),
                  shape_text(conflicts.shape()));
  }
  Shape shape = conflicts.shape();
  shape.back() = conflicts.size(-2);
  conflicts = with_shape(conflicts, shape, {1, "suppress: {} is not square", {conflicts.shape()}});
  shape.pop_back();
  return add(Suppress{limit}, {conflicts}, boolean, shape);
}

Value Builder::scatter(std::optional<ScalarOp> op, Value data, Value indices, Value updates,
                       int axis) {
  check_indices("scatter", indices);
  check_same_type("scatter", data, updates);
  axis = checked_axis("scatter", axis, data.rank());
  if (op) {
    check_combines("scatter", *op, data);
  }
  if (op && is_half(data.type())) {
    return cast(scatter(op, cast(data, f32), indices, cast(updates, f32), axis), data.type());
  }

  const Shape shape = broadcast_shapes("scatter", indices.shape(), updates.shape());
  if (std::ssize(shape) != data.rank()) {
    fail_argument("scatter: the data {} and the updates {} differ in rank",
                  shape_text(data.shape()), shape_text(shape));
  }
  for (int i = 0; i < data.rank(); ++i) {
    conditions_.require(
        {sym::less_equal(i == axis ? sym::min(shape[i], 1) : shape[i], data.size(i)),
         "scatter: the updates {} do not fit in the data {}",
         {shape, data.shape()}});
  }
  return add(Scatter{op, axis}, {data, broadcast(indices, shape), broadcast(updates, shape)},
             data.type(), data.shape());
}

Value Builder::matmul(Value a, Value b, Matmul layout, bool widens) {
  const DType type = sum_type("matmul", a, b, widens);
  if (a.type() == boolean || a.rank() < 2 || a.rank() != b.rank()) {
    fail_argument("matmul: cannot multiply {}{} by {}{}", a.type(), shape_text(a.shape()), b.type(),
                  shape_text(b.shape()));
  }

  const sym::Requirement mismatch = {1, "matmul: cannot multiply {} by {}", {a.shape(), b.shape()}};
  Shape agreed = b.shape();
  agreed[b.rank() - (layout.b_transposed ? 1 : 2)] = a.size(layout.a_transposed ? -2 : -1);
  b = with_shape(b, agreed, mismatch);

  Shape batch;
  for (int axis = 0; axis + 2 < a.rank(); ++axis) {
    batch.push_back(broadcast_sizes(a.size(axis), b.size(axis)));
  }
  const auto batched = [&](const sym::Expr& rows, const sym::Expr& columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };

  a = stretch(a, batched(a.size(-2), a.size(-1)), mismatch);
  b = stretch(b, batched(b.size(-2), b.size(-1)), mismatch);
  return add(layout, {a, b}, type,
             batched(a.size(layout.a_transposed ? -1 : -2), b.size(layout.b_transposed ? -2 : -1)));
}

Value Builder::convolution(Value x, Value weights, const Convolution& window, const Shape& space,
                           bool widens) {
  const DType type = sum_type("convolution", x, weights, widens);
  const std::size_t axes = space.size();
  if (x.type() == boolean || axes == 0 || x.rank() != axes + 2 || weights.rank() != axes + 2) {
    fail_argument("convolution: {}{} and the weights {} cannot give the space {}", x.type(),
                  shape_text(x.shape()), shape_text(weights.shape()), shape_text(space));
  }
  if (!are_steps(window.strides, axes) || !are_steps(window.dilations, axes) ||
      window.before.size() != axes || window.groups < 1) {
    fail_argument(
        "convolution: it needs positive groups, and for each of its {} axes a padding and a "
        "positive stride and dilation",
        axes);
  }

  const sym::Expr whole = weights.size(-1) * window.groups;
  conditions_.require(
      {both(equal(x.size(-1), window.transposed ? weights.size(0) : whole),
            divisible(weights.size(0), window.groups)),
       format("convolution: {{}} does not suit the weights {{}} in {} groups", window.groups),
       {x.shape(), weights.shape()}});
  require_sizes("convolution", space);

  Shape shape = {x.size(0)};
  shape.insert(shape.end(), space.begin(), space.end());
  shape.push_back(window.transposed ? whole : weights.size(0));
  return add(window, {x, weights}, type, shape);
}

Value Builder::sliding_window(Value x, std::optional<Value> weights, const Window& window,
                              const Shape& space, DType type) {
  const std::size_t axes = space.size();
  if (axes == 0 || x.rank() != axes + 2 || window.kernel.size() != axes) {
    fail_argument("sliding_window: {} and the kernel {} cannot give the space {}",
                  shape_text(x.shape()), shape_text(window.kernel), shape_text(space));
  }
  if (!are_steps(window.strides, axes) || !are_steps(window.dilations, axes) ||
      window.before.size() != axes) {
    fail_argument(
        "sliding_window: each of its {} axes needs a padding and a positive stride and dilation",
        axes);
  }
  const auto converts = [&](Value operand) {
    return operand.type() == type ||
           (operand.type() != boolean && is_float(operand.type()) == is_float(type) &&
            size_of(operand.type()) < size_of(type));
  };
  if (type == boolean || is_fp8(type) || !converts(x) || (weights && !converts(*weights))) {
    fail_argument("sliding_window: its operands cannot be combined in {}", type);
  }
  if (window.combine != ScalarOp::add && (weights || window.combine != ScalarOp::max)) {
    fail_argument("sliding_window: it takes a sum, or with no weights a maximum");
  }
  require_sizes("sliding_window", space);
  require_sizes("sliding_window", window.kernel);

  const auto around = [&](const sym::Expr& first, Shape middle) {
    middle.insert(middle.begin(), first);
    middle.push_back(x.size(-1));
    return middle;
  };
  if (!weights) {
    return add(window, {x}, type, around(x.size(0), space));
  }

  const sym::Requirement mismatch{1,
                                  "sliding_window: the weights {} do not suit {} and the kernel {}",
                                  {weights->shape(), x.shape(), window.kernel}};
  const bool has_rank = weights->rank() == x.rank();
  conditions_.require(
      {has_rank ? divisible(x.size(0), weights->size(0)) : 0, mismatch.message, mismatch.shapes});
  return add(window, {x, with_shape(*weights, around(weights->size(0), window.kernel), mismatch)},
             type, around(x.size(0), space));
}

Graph Builder::finish() const& {
  return graph_of({nodes_.begin(), nodes_.end()});
}

Graph Builder::finish() && {
  std::vector<Node> nodes;
  nodes.reserve(nodes_.size());
  for (; !nodes_.empty(); nodes_.pop_front()) {
    nodes.push_back(std::move(nodes_.front()));
  }
  return graph_of(std::move(nodes));
}

Graph Builder::graph_of(std::vector<Node> nodes) const {
  Graph graph = remove_dead_code(
      {std::move(nodes), inputs_, outputs_, conditions_.guards(), conditions_.requirements()});
  check_symbols_are_bound(graph);
  return graph;
}

Value Builder::add(Operation operation, const std::vector<Value>& operands, DType type,
                   Shape shape) {
  if (nodes_.size() == max_primitives) {
    fail(ErrorKind::unsupported, "the graph needs more than {} primitives", max_primitives);
  }
  check_shape(shape, type);
  if (operands.empty() || shape != operands[0].shape()) {
    for (const sym::Expr& size : shape) {
      if (is_longer_than(size, max_size_operations)) {
        fail(ErrorKind::unsupported, "a size takes more than {} operations", max_size_operations);
      }
    }
  }

  std::vector<NodeId> ids;
  for (const Value operand : operands) {
    check_own(operand);
    ids.push_back(operand.id());
  }
  nodes_.push_back({std::move(operation), std::move(ids), type, std::move(shape), {}, provenance_});
  return {*this, static_cast<NodeId>(nodes_.size() - 1)};
}

std::vector<Value> Builder::add_several(Operation operation, const std::vector<Value>& operands,
                                        const std::vector<TensorType>& results) {
  const Value producer = add(std::move(operation), operands, boolean, {0});
  nodes_.back().results = results;

  std::vector<Value> values;
  values.reserve(results.size());
  for (const auto& [type, shape] : results) {
    values.push_back(add(Result{static_cast<int>(values.size())}, {producer}, type, shape));
  }
  return values;
}

void Builder::check_own(Value value) const {
  if (&value.builder() != this) {
    fail_argument("the tensor {}{} belongs to another graph", value.type(),
                  shape_text(value.shape()));
  }
}

void Builder::require_sizes(std::string_view operation, const Shape& shape) {
  for (const sym::Expr& size : shape) {
    if (size.bounds().lower < 0) {
      conditions_.require({sym::less_equal(0, size),
                           std::string(operation) + ": the shape {} has a negative size",
                           {shape}});
    }
  }
}

/// A reshape that is known to be right.
Value Builder::view_as(Value x, const Shape& shape) {
  return x.shape() == shape ? x : add(Reshape{}, {x}, x.type(), shape);
}

/// Requires that x has this shape, of the same rank, and gives it these very expressions.
Value Builder::with_shape(Value x, const Shape& shape, sym::Requirement mismatch) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    mismatch.condition = sym::equal(x.shape()[axis], shape[axis]);
    conditions_.require(mismatch);
  }
  return view_as(x, shape);
}

}  // namespace braze::graph
