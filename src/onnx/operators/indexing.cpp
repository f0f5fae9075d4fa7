// Operators that read parts of a tensor.

#include "onnx/operators/common.h"

namespace braze::onnx {
namespace {

/// A Slice's start or end as a position in [low, size + low]. Deciding whether it is clamped keeps
/// min and max out of the shapes that follow.
Expr clamped(const Call& call, const Expr& index, const Expr& size, const Expr& low) {
  const Expr high = size + low;
  // Exporters write the greatest i32 or i64 for "the end".
  constexpr std::int64_t endless = std::int64_t{1} << 62;
  if (call.decide(sym::less_equal(0, index))) {
    if (index.bounds().lower >= INT32_MAX) {
      return index.bounds().lower >= endless || call.decide(sym::less_equal(size, index)) ? high
                                                                                          : index;
    }
    // A detector keeps its first so many boxes, and finds fewer as often as more.
    if (low == 0 && index.constant() && call.builder().conditions().is_late(size)) {
      return sym::min(index, size);
    }
    return call.decide(sym::less_equal(index, high)) ? index : high;
  }

  if (index.bounds().upper <= -endless || !call.decide(sym::less(-endless, index))) {
    return low;
  }
  return call.decide(sym::less_equal(low, index + size)) ? index + size : low;
}

Value slice_axis(const Call& call, Value x, int axis, const Expr& start, const Expr& end,
                 std::int64_t step) {
  if (step == 0) {
    fail_argument("a step is 0");
  }
  // A longer step takes one element at most too, and would overflow.
  constexpr std::int64_t longest = std::int64_t{1} << 48;
  step = std::min(std::max(step, -longest), longest);

  const Expr& size = x.size(axis);
  const Expr low = step > 0 ? 0 : -1;
  Expr first = clamped(call, start, size, low);
  if (first == -1 && call.decide(sym::less(0, size))) {
    first = 0;
  }
  const Expr last = clamped(call, end, size, low);
  const Expr span = step > 0 ? last - first : first - last;
  if (!call.decide(sym::less_equal(0, span)) || span == 0) {
    return narrow(x, axis, 0, 0);
  }
  const Expr count = sym::ceil_div(span, std::abs(step));
  return first == 0 && count == size && step == 1
             ? x
             : narrow(x, axis, first, count, count == 1 ? 1 : step);
}

Value slice(const Call& call) {
  Value x = call[0];
  const Shape starts = call.sizes_from("starts", 1).value_or(Shape());
  const Shape ends = call.sizes_from("ends", 2).value_or(Shape());
  const std::vector<int> axes =
      call.axes_from("axes", 3, x.rank()).value_or(axis_range(0, static_cast<int>(starts.size())));
  const Integers steps = call.has_input(4) ? call.input_integers(4) : Integers(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    fail_argument("it has {} starts, {} ends, {} axes and {} steps", starts.size(), ends.size(),
                  axes.size(), steps.size());
  }

  for (std::size_t i = 0; i < axes.size(); ++i) {
    x = slice_axis(call, x, axes[i], starts[i], ends[i], steps[i]);
  }
  return x;
}

Value gather(const Call& call) {
  const Value data = call[0];
  const int axis = call.axis(0, data.rank());
  const Value indices = wrapped(call, call[1], data.size(axis));

  // One known index makes a view.
  if (const auto known = call.known().expressions(indices); known && known->size() == 1) {
    const Expr& index = known->front();
    call.require(sym::both(sym::less_equal(0, index), sym::less(index, data.size(axis))),
                 format("the index {{}} is out of range for axis {} of {{}}", axis),
                 {{index}, data.shape()});
    return unflatten(narrow(data, axis, index, 1), axis, indices.shape());
  }
  return call.builder().gather(data, indices, axis);
}

Value gather_elements(const Call& call) {
  const int axis = call.axis(0, call[0].rank());
  return call.builder().gather_elements(call[0], wrapped(call, call[1], call[0].size(axis)), axis);
}

Value gather_nd(const Call& call) {
  const Value data = call[0];
  const Value indices = call[1];
  const int batch = call.axis(0, indices.rank(), "batch_dims");
  const int end = batch + static_cast<int>(call.unrolled(indices.size(-1)));
  Value offsets = flat_indices(call, indices, sizes_of(data, batch, end));

  if (batch > 0) {
    const Shape batches = sizes_of(data, 0, batch);
    const Expr stride = sym::product(sizes_of(data, batch, end));
    const Value first = unflatten(positions(call.builder(), sym::product(batches)), 0, batches);
    offsets = where(is_less(offsets, 0), offsets,
                    offsets + with_trailing(first, offsets.rank() - batch) * stride);
  }
  return call.builder().gather(flatten(data, 0, end), offsets, 0);
}

/// A gather along the last axis takes its elements one by one, so there the margins are slices of
/// x, which must be longer than they are.
Value between_slices(const Call& call, Value x, const Expr& before, const Expr& after,
                     std::string_view mode) {
  const Expr size = x.size(-1);
  const auto margin = [&](const Expr& count, bool is_front) {
    if (mode == "reflect") {
      return narrow(x, -1, is_front ? count : size - 2, count, -1);
    }
    if (mode == "wrap") {
      return narrow(x, -1, is_front ? size - count : 0, count);
    }
    return call.builder().broadcast(narrow(x, -1, is_front ? 0 : size - 1, 1),
                                    joined(sizes_of(x, 0, x.rank() - 1), {count}));
  };
  return call.builder().concat({margin(before, true), x, margin(after, false)}, -1);
}

/// Whether it is a size less a number, or the reverse, as in padding or trimming to a fixed length.
bool takes_both_signs(const Expr& amount) {
  const std::vector<Expr> sizes = symbols_of(amount);
  return sizes.size() == 1 && ((amount - sizes[0]).constant() || (amount + sizes[0]).constant()) &&
         amount.bounds().lower < 0 && amount.bounds().upper > 0;
}

Value pad_axis(const Call& call, Value x, int axis, Expr before, Expr after) {
  const std::string_view mode = call.choice("mode", {"constant", "edge", "reflect", "wrap"});
  const auto constant = [&] {
    return call.has_input(2) ? Operand(as_scalar(call[2])) : call.real("value", 0);
  };

  // A negative amount crops, and may reach into the constants at the other end.
  const Expr length = before + x.size(axis) + after;
  if (mode == "constant" && (takes_both_signs(before) || takes_both_signs(after))) {
    x = graph::pad(x, axis, sym::max(before, 0), sym::max(after, 0), constant());
    return narrow(x, axis, sym::max(-before, 0), length);
  }
  const bool crops_front = !call.decide(sym::less_equal(0, before));
  const bool crops_back = !call.decide(sym::less_equal(0, after));
  const Expr first = crops_front ? -before : 0;
  before = crops_front ? 0 : before;
  after = crops_back ? 0 : after;
  const bool pads = before != 0 || after != 0;
  if (mode == "constant" || !pads) {
    x = pads ? graph::pad(x, axis, before, after, constant()) : x;
    return crops_front || crops_back ? narrow(x, axis, first, length) : x;
  }
  x = crops_front || crops_back ? narrow(x, axis, first, length - before - after) : x;

  // Under this guard, the indices along any axis need no check, and a reflection no division.
  const Expr fits = sym::both(sym::less(before, x.size(axis)), sym::less(after, x.size(axis)));
  if (!call.builder().conditions().is_late(fits) && call.decide(fits) && axis == x.rank() - 1) {
    return between_slices(call, x, before, after, mode);
  }
  return call_op("pad", {x, axis, before, after}, {{"mode", std::string(mode)}});
}

Value pad(const Call& call) {
  Value x = call[0];
  const Shape pads = call.sizes_from(call.version() < 2 ? "paddings" : "pads", 1).value_or(Shape());
  const std::vector<int> axes =
      call.axes_from("axes", 3, x.rank()).value_or(axis_range(0, x.rank()));
  if (pads.size() != 2 * axes.size()) {
    fail_argument("it has {} pads for {} axes", pads.size(), axes.size());
  }

  for (std::size_t i = 0; i < axes.size(); ++i) {
    x = pad_axis(call, x, axes[i], pads[i], pads[i + axes.size()]);
  }
  return x;
}

Value center_crop_pad(const Call& call) {
  Value x = call[0];
  const Shape sizes = call.input_sizes(1);
  const std::vector<int> axes =
      call.axes_from("axes", 2, x.rank()).value_or(axis_range(0, x.rank()));
  if (sizes.size() != axes.size()) {
    fail_argument("it has {} sizes for {} axes", sizes.size(), axes.size());
  }

  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Expr excess = x.size(axes[i]) - sizes[i];
    x = call.decide(sym::less_equal(0, excess))
            ? narrow(x, axes[i], excess / 2, sizes[i])
            : graph::pad(x, axes[i], -excess / 2, -excess - -excess / 2, 0);
  }
  return x;
}

Value trilu(const Call& call) {
  const Value x = call[0];
  const Value diagonal =
      positions(call.builder(), x.size(-1)) - positions(call.builder(), x.size(-2), 1);
  const Operand limit = call.has_input(1) ? Operand(as_scalar(call[1])) : 0;
  return where(call.flag("upper", true) ? is_at_most(limit, diagonal) : is_at_most(diagonal, limit),
               x, 0);
}

Value one_hot(const Call& call) {
  const int rank = call[0].rank() + 1;
  const int axis = call.axis(-1, rank);
  const Expr depth = call.input_size(1);
  const Value given = convert(call[0], i64);
  const Value indices =
      expand_dims(call.version() < 11 ? given : wrapped(call, given, depth), {axis});
  const Value values = call.input(2, 1);
  return where(is_equal(indices, along(positions(call.builder(), depth), axis, rank)),
               pick(values, 0, 1), pick(values, 0, 0));
}

Value reverse_sequence(const Call& call) {
  const Value x = call[0];
  const int time = call.axis(0, x.rank(), "time_axis");
  const Value lengths = along(call[1], call.axis(1, x.rank(), "batch_axis"), x.rank());
  const Value steps = along(positions(call.builder(), x.size(time)), time, x.rank());
  return take_along_axis(x, where(is_less(steps, lengths), lengths - 1 - steps, steps), time);
}

}  // namespace

Value flat_indices(const Call& call, Value indices, const Shape& sizes) {
  Value offsets = filled(call.builder(), 0, i64, sizes_of(indices, 0, indices.rank() - 1));
  Value valid = filled(call.builder(), 1, boolean);
  for (int i = 0; i < std::ssize(sizes); ++i) {
    const Value index = wrapped(call, pick(indices, -1, i), sizes[i]);
    offsets = offsets * sizes[i] + index;
    valid = valid & is_within(index, sizes[i]);
  }
  return where(valid, offsets, -1);
}

Operators indexing_operators() {
  return {
      {"CenterCropPad", center_crop_pad, {1}},
      {"Gather", gather},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"OneHot", one_hot, {1}},
      {"Pad", pad, {1, 3}},
      {"ReverseSequence", reverse_sequence},
      {"Slice", slice, {1, 2, 3, 4}},
      {"Trilu", trilu},
  };
}

}  // namespace braze::onnx
