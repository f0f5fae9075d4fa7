// Operators that keep some elements: they mark and count them, and then gather so many.

#include "graph/ops/loop_builder.h"
#include "onnx/operators/common.h"

namespace braze::onnx {
namespace {

Value non_zero(const Call& call) {
  const Value x = call[0];
  const Value offsets = kept_positions(call, flatten(convert(x, boolean), 0, x.rank()));
  Values rows = {filled(call.builder(), 0, i64, {0, offsets.size(0)})};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr stride = sym::product(sizes_of(x, axis + 1, x.rank()));
    rows.push_back(expand_dims(remainder(floor_div(offsets, stride), x.size(axis)), {0}));
  }
  return call.builder().concat(rows, 0);
}

/// With no axis given, these operators work along all the elements.
std::pair<Value, int> with_axis(const Call& call) {
  const Value x = call[0];
  return call.has("axis") ? std::pair(x, call.axis(0, x.rank()))
                          : std::pair(flatten(x, 0, x.rank()), 0);
}

Value compress(const Call& call) {
  const auto [x, axis] = with_axis(call);
  return call.builder().gather(x, kept_positions(call, convert(call.input(1, 1), boolean)), axis);
}

/// The positions of a matrix's rows in their lexicographic order: a stable sort by each column,
/// from the last to the first.
Value row_order(Value rows) {
  graph::Builder& builder = rows.builder();
  if (rows.size(1) == 1) {
    return call_op("argsort", {squeeze(rows, {1})});
  }
  graph::LoopBuilder loop(builder, rows.size(1));
  const Value order = loop.carry(positions(builder, rows.size(0)));
  const Value column = loop.scan(call_op("flip", {transpose(rows, {1, 0}), 0}));
  const Value moves = call_op("argsort", {loop.builder().gather(column, order, 0)});
  const Value moved = loop.builder().gather(order, moves, 0);
  return std::move(loop).finish({moved}, {})[0];
}

/// For each row, whether it differs from the one before. NaN equals itself.
Value starts_run(Value rows) {
  graph::Builder& builder = rows.builder();
  const Value index = positions(builder, rows.size(0));
  const Value before = narrow(pad(rows, 0, 1, 0, 0), 0, 0, rows.size(0));
  Value differs = is_unequal(rows, before);
  differs = is_float(rows.type()) ? differs & !(is_nan(rows) & is_nan(before)) : differs;
  return reduce(ScalarOp::max, differs, {1}, false) | is_equal(index, 0);
}

/// The permutation that undoes this one.
Value inverse_of(Value permutation) {
  graph::Builder& builder = permutation.builder();
  return builder.scatter({}, filled(builder, 0, i64, permutation.shape()), permutation,
                         positions(builder, permutation.size(0)), 0);
}

/// Equal slices are a run once they are sorted, and its first is the first of them in the input.
Values unique(const Call& call) {
  graph::Builder& builder = call.builder();
  const auto [x, axis] = with_axis(call);
  const Value rows = flatten(move_axis(x, axis, 0), 1, x.rank());
  const Value order = row_order(rows);
  const Value is_first = starts_run(builder.gather(rows, order, 0));

  const Value starts = kept_positions(call, is_first);
  const Value ends = narrow(pad(starts, 0, 0, 1, rows.size(0)), 0, 1, starts.size(0));
  const Value runs = builder.scan(ScalarOp::add, convert(is_first, i64), 0) - 1;
  Value indices = builder.gather(order, starts, 0);
  Value inverse = builder.scatter({}, filled(builder, 0, i64, order.shape()), order, runs, 0);
  Value counts = ends - starts;
  if (!call.flag("sorted", true)) {
    const Value as_met = call_op("argsort", {indices});
    indices = builder.gather(indices, as_met, 0);
    inverse = builder.gather(inverse_of(as_met), inverse, 0);
    counts = builder.gather(counts, as_met, 0);
  }
  return {builder.gather(x, indices, axis), indices, inverse, counts};
}

}  // namespace

Value kept_positions(const Call& call, Value mask) {
  graph::Builder& builder = call.builder();
  const Expr count = call.read_size(sum(convert(mask, i64), {0}, false));

  // Each position is written to a place of its own: those that are kept first, then the others.
  const Value index = positions(builder, mask.size(0));
  const Value so_far = builder.scan(ScalarOp::add, convert(mask, i64), 0);
  const Value places = where(mask, so_far - 1, index - so_far + count);
  const Value zeros = filled(builder, 0, i64, mask.shape());
  return narrow(builder.scatter({}, zeros, places, index, 0), 0, 0, count);
}

Operators selection_operators() {
  return {{"Compress", compress}, {"NonZero", non_zero}, {"Unique", unique}};
}

}  // namespace braze::onnx
