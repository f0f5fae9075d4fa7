// The operators that read sequences, as without_sequences leaves them. Their inputs are a position,
// the lengths of a split, and then tensors. With the attribute `split_axis`, the sequence is the
// parts of the only tensor, and otherwise it is the tensors themselves.
#include "onnx/operators/common.h"

namespace braze::onnx {
namespace {

constexpr std::size_t lengths_input = 1;
constexpr std::size_t first_tensor = 2;

/// The only element of an integer tensor, which is read from the device if need be.
Expr as_size(const Call& call, Value x) {
  if (const std::optional<Shape> known = call.known().expressions(x)) {
    return known->at(0);
  }
  return call.known().is_constant(x) ? call.known().evaluate(x).elements.at(0).integer()
                                     : call.read_size(x);
}

/// A tensor as the sequence of its parts.
class Parts {
 public:
  explicit Parts(const Call& call)
      : call_(call), whole_(call[first_tensor]), axis_(call.axis(0, whole_.rank(), "split_axis")) {
    if (call.has_input(lengths_input) && call[lengths_input].rank() > 0) {
      lengths_ = convert(call.input(lengths_input, 1), i64);
      const Expr total = as_size(call, sum(*lengths_, {0}, false));
      call.require(sym::equal(total, size()), "parts of {} in all do not make up an axis of {}",
                   {{total}, {size()}});
    } else if (call.has_input(lengths_input)) {
      length_ = as_size(call, convert(call[lengths_input], i64));
      call.require(sym::less(0, length_), "the parts have the length {}", {{length_}});
    }
  }

  Expr count() const { return lengths_ ? lengths_->size(0) : sym::ceil_div(size(), length_); }

  Value at(const Expr& position) const {
    if (lengths_) {
      const Value is_before = is_less(positions(call_.builder(), count()), position);
      return narrow(whole_, axis_, as_size(call_, sum(where(is_before, *lengths_, 0), {0}, false)),
                    as_size(call_, pick(*lengths_, 0, position)));
    }
    const Expr start = position * length_;
    return !keeps_axis()
               ? pick(whole_, axis_, position)
               : narrow(whole_, axis_, start, length_ == 1 ? 1 : sym::min(length_, size() - start));
  }

  /// Nothing unless that is a view of the whole.
  std::optional<Value> joined(bool has_new_axis) const {
    if (keeps_axis()) {
      return !has_new_axis && call_.axis(0, whole_.rank()) == axis_ ? std::optional(whole_)
                                                                    : std::nullopt;
    }
    const int axis = call_.axis(0, whole_.rank() - (has_new_axis ? 0 : 1));
    const Value stacked = move_axis(whole_, axis_, axis);
    return has_new_axis ? stacked : flatten(stacked, axis, axis + 2);
  }

 private:
  const Expr& size() const { return whole_.size(axis_); }
  bool keeps_axis() const { return call_.has_input(lengths_input) || call_.flag("keepdims"); }

  const Call& call_;
  Value whole_;
  int axis_;
  /// Of each part, or else of all but the last.
  std::optional<Value> lengths_;
  Expr length_ = 1;
};

Expr listed(const Call& call) {
  return static_cast<std::int64_t>(call.input_count() - first_tensor);
}

Value sequence_length(const Call& call) {
  return call.builder().size(call.has("split_axis") ? Parts(call).count() : listed(call), i64);
}

/// From the start, where the given one may count from the end.
Expr position_among(const Call& call, const Expr& count) {
  const Expr given = call.input_size(0);
  call.require(sym::both(sym::less_equal(-count, given), sym::less(given, count)),
               "the position {} is outside a sequence of {}", {{given}, {count}});
  return sym::select(sym::less(given, 0), given + count, given);
}

Value sequence_at(const Call& call) {
  if (call.has("split_axis")) {
    const Parts parts(call);
    return parts.at(position_among(call, parts.count()));
  }
  const std::int64_t position = call.pin(position_among(call, listed(call)));
  return call[first_tensor + static_cast<std::size_t>(position)];
}

Value concat_from_sequence(const Call& call) {
  const bool has_new_axis = call.flag("new_axis");
  Values elements = call.inputs(first_tensor);
  if (call.has("split_axis")) {
    const Parts parts(call);
    if (const std::optional<Value> view = parts.joined(has_new_axis)) {
      return *view;
    }
    elements.clear();
    for (const std::int64_t count = call.unrolled(parts.count()); std::ssize(elements) < count;) {
      elements.push_back(parts.at(std::ssize(elements)));
    }
  }

  if (elements.empty() || (!has_new_axis && elements[0].rank() == 0)) {
    fail_argument("the sequence is empty, or its tensors have no axis");
  }
  const int axis = call.axis(0, elements[0].rank() + (has_new_axis ? 1 : 0));
  const Value whole = has_new_axis ? stack(elements, axis) : call.builder().concat(elements, axis);
  return call.flag("axis_to_first")     ? move_axis(whole, axis, 0)
         : call.flag("axis_from_first") ? move_axis(whole, 0, axis)
                                        : whole;
}

Value makes_sequence(const Call& /*call*/) {
  fail_internal("a sequence is left");
}

}  // namespace

Operators sequence_operators() {
  return {
      {"ConcatFromSequence", concat_from_sequence},
      {"SequenceAt", sequence_at, {0}},
      {"SequenceConstruct", makes_sequence},
      {"SequenceEmpty", makes_sequence},
      {"SequenceErase", makes_sequence},
      {"SequenceInsert", makes_sequence},
      {"SequenceLength", sequence_length},
      {"SplitToSequence", makes_sequence},
  };
}

}  // namespace braze::onnx
