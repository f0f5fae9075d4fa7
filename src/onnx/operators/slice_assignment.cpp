#include "onnx/operators/slice_assignment.h"

#include <algorithm>

#include "graph/strided.h"
#include "graph/views.h"

namespace braze::onnx {
namespace {

using graph::Strided;

/// A concatenation copies all of the data, and a scatter may write in place. So a slice must be at
/// least one of so many parts.
constexpr int most_parts = 8;
/// An exporter puts up to five views on a range.
constexpr int most_views = 16;

/// A small tensor whose elements are known, if they count up.
std::optional<Strided> counting(KnownValues& known, Value x) {
  const std::optional<KnownValues::Expressions> elements = known.expressions(x);
  if (!elements || elements->empty()) {
    return std::nullopt;
  }
  for (std::int64_t i = 0; i < std::ssize(*elements); ++i) {
    if ((*elements)[i] != elements->front() + i) {
      return std::nullopt;
    }
  }
  Strided ramp = Strided::dense(x.shape());
  ramp.first = elements->front();
  return ramp;
}

/// An integer tensor as a view of 0, 1, 2 and so on.
std::optional<Strided> ramp_of(KnownValues& known, Value x, int views = most_views) {
  const graph::Node& node = x.node();
  if (node.as<graph::Iota>() != nullptr && x.rank() == 1) {
    return Strided::dense(x.shape());
  }
  if (views == 0 || !is_view(node)) {
    return counting(known, x);
  }
  const Value operand(x.builder(), node.operands[0]);
  const std::optional<Strided> inner = ramp_of(known, operand, views - 1);
  return inner ? inner->through(node, operand.shape()) : std::nullopt;
}

struct Range {
  Expr start;
  Expr count;
};

/// What each column of the indices counts through, if they list the points of a box in order.
std::optional<std::vector<Range>> box_of(KnownValues& known, Value indices) {
  const graph::Node& node = indices.node();
  const int axes = indices.rank() - 1;
  const auto* concat = node.as<graph::Concat>();
  if (concat == nullptr || concat->axis != axes ||
      indices.size(axes) != std::ssize(node.operands)) {
    return std::nullopt;
  }

  std::vector<Range> box;
  int unused = 0;
  for (const graph::NodeId column : node.operands) {
    const std::optional<Strided> ramp = ramp_of(known, {indices.builder(), column});
    if (!ramp || indices.builder().node(column).shape.back() != 1) {
      return std::nullopt;
    }
    Range& range = box.emplace_back(Range{ramp->first, 1});
    for (int axis = 0; axis < axes; ++axis) {
      const Strided::Axis runs = ramp->runs(axis);
      if (std::ranges::all_of(runs, [](const Strided::Run& run) { return run.stride == 0; })) {
        continue;
      }
      if (runs.size() != 1 || runs[0].stride != 1 || range.count != 1 || axis < unused) {
        return std::nullopt;
      }
      range.count = indices.size(axis);
      unused = axis + 1;
    }
  }

  Expr points = 1;
  std::ranges::for_each(box, [&](const Range& range) { points = points * range.count; });
  return points == sym::product(sizes_of(indices, 0, axes)) ? std::optional(box) : std::nullopt;
}

}  // namespace

std::optional<Value> assigned_slice(KnownValues& known, Value data, Value indices, Value updates) {
  const std::optional<std::vector<Range>> box = box_of(known, indices);
  if (!box || std::ssize(*box) > data.rank()) {
    return std::nullopt;
  }
  std::vector<int> cut;
  for (int axis = 0; axis < std::ssize(*box); ++axis) {
    if ((*box)[axis].start != 0 || (*box)[axis].count != data.size(axis)) {
      cut.push_back(axis);
    }
  }
  if (cut.size() != 1) {
    return std::nullopt;
  }

  const int axis = cut[0];
  const auto& [start, count] = (*box)[axis];
  const Expr rest = data.size(axis) - start - count;
  if (sym::all_of({sym::less_equal(0, start), sym::less_equal(0, rest),
                   sym::less_equal(data.size(axis), most_parts * count)}) != 1) {
    return std::nullopt;
  }
  Shape shape = data.shape();
  shape[axis] = count;
  const Value before = narrow(data, axis, 0, start);
  const Value middle = data.builder().reshape(updates, shape);
  return data.builder().concat({before, middle, narrow(data, axis, start + count, rest)}, axis);
}

}  // namespace braze::onnx
