// Operators that write at indices.

#include "onnx/operators/slice_assignment.h"
#include "onnx/operators/window.h"

namespace braze::onnx {
namespace {

Value scatter(Value data, Value indices, Value updates, int axis, std::string_view reduction) {
  if (reduction == "mean") {
    const Value wide =
        is_float(data.type()) || data.type() == u64 ? widen(data) : convert(data, i64);
    const Value total = scatter(wide, indices, convert(updates, wide.type()), axis, "add");
    const auto ones = [&](Value like) { return filled(data.builder(), 1, i64, like.shape()); };
    const Value count =
        convert(scatter(ones(data), indices, ones(updates), axis, "add"), wide.type());
    return convert(is_float(data.type()) ? total / count : floor_div(total, count), data.type());
  }

  std::optional<ScalarOp> op = reduction == "none" ? std::nullopt : parse_scalar_op(reduction);
  if (data.type() == boolean && (op == ScalarOp::add || op == ScalarOp::mul)) {
    op = op == ScalarOp::add ? ScalarOp::max : ScalarOp::min;
  }
  return data.builder().scatter(op, data, indices, updates, axis);
}

std::string_view reduction(const Call& call) {
  return call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
}

Value scatter_elements(const Call& call) {
  const Value data = call[0];
  const int axis = call.axis(0, data.rank());
  const Value indices = wrapped(call, call.input(1, data.rank()), data.size(axis));
  return scatter(data, indices, call.builder().broadcast(call[2], indices.shape()), axis,
                 reduction(call));
}

/// Writes whole slices of the data's first `depth` axes, taken as one.
Value scatter_slices(Value data, int depth, Value offsets, Value updates,
                     std::string_view reduction) {
  graph::Builder& builder = data.builder();
  const Value rows = flatten(flatten(data, 0, depth), 1, data.rank() - depth + 1);
  const Expr count = sym::product(offsets.shape());
  const Value result = scatter(rows, builder.reshape(offsets, {count, 1}),
                               builder.reshape(updates, {count, rows.size(1)}), 0, reduction);
  return builder.reshape(result, data.shape());
}

Value scatter_nd(const Call& call) {
  if (reduction(call) == "none") {
    if (const std::optional<Value> whole =
            assigned_slice(call.known(), call[0], call[1], call[2])) {
      return *whole;
    }
  }
  const auto depth = static_cast<int>(call.unrolled(call[1].size(-1)));
  const Value offsets = flat_indices(call, call[1], sizes_of(call[0], 0, depth));
  return scatter_slices(call[0], depth, offsets, call[2], reduction(call));
}

Value max_unpool(const Call& call) {
  const Value x = call[0];
  const Integers& kernel = call.integers("kernel_shape");
  const Window window = Window::transposed(call, space_of(x), {kernel.begin(), kernel.end()});
  const Shape shape =
      call.has_input(2) ? call.input_sizes(2) : joined(sizes_of(x, 0, 2), window.output());
  const Value zeros = filled(call.builder(), 0, x.type(), shape);
  return scatter_slices(zeros, zeros.rank(), call[1], x, "none");
}

/// The places follow from the starts, so this one is a gather, which fuses.
Value tensor_scatter(const Call& call) {
  const Value cache = call[0];
  const Value update = call.input(1, cache.rank());
  const int axis = call.axis(-2, cache.rank());
  if (!call.decide(sym::less(0, update.size(axis)))) {
    return cache;
  }

  const Expr& capacity = cache.size(axis);
  Value source = along(positions(call.builder(), capacity), axis, cache.rank());
  const bool wraps = call.choice("mode", {"linear", "circular"}) == "circular";
  if (call.has_input(2)) {
    const Value starts = along(call[2], 0, cache.rank());
    source = wraps ? remainder(source - starts, capacity)
                   : source - checked(starts, capacity - update.size(axis) + 1);
  }
  const Value is_new = is_within(source, update.size(axis));
  return where(is_new, take_along_axis(update, where(is_new, source, 0), axis), cache);
}

}  // namespace

Operators scatter_operators() {
  return {
      {"MaxUnpool", max_unpool, {2}},        {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements}, {"ScatterND", scatter_nd},
      {"TensorScatter", tensor_scatter},
  };
}

}  // namespace braze::onnx
