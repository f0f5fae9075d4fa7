#include "graph/ops/loop_builder.h"

#include <algorithm>

#include "base/format.h"
#include "graph/control_flow.h"
#include "graph/shape.h"

namespace braze::graph {

Value LoopBuilder::carry(Value first) {
  ++loop_.carried;
  return take(first, first.shape());
}

Value LoopBuilder::scan(Value sequence) {
  ++loop_.scanned;
  return take(sequence, {sequence.shape().begin() + 1, sequence.shape().end()});
}

Value LoopBuilder::share(Value x) {
  const std::optional<SharedBytes> bytes = constant_bytes(x);
  return bytes ? body_.constant(x.type(), x.shape(), *bytes) : take(x, x.shape());
}

Value LoopBuilder::take(Value x, const Shape& shape) {
  operands_.push_back(x);
  return body_.input(format("x{}", operands_.size() - 1), x.type(), shape);
}

std::vector<Value> LoopBuilder::finish(const std::vector<Value>& next,
                                       const std::vector<Value>& collected) && {
  std::vector<TensorType> results;
  const auto give = [&](Value x, Shape shape) {
    body_.output(format("y{}", results.size()), x);
    results.push_back({x.type(), std::move(shape)});
  };
  for (const Value x : next) {
    const Shape& shape = operands_[results.size()].shape();
    give(body_.broadcast(x, shape), shape);
  }
  for (const Value x : collected) {
    Shape shape = x.shape();
    shape.insert(shape.begin(), max(loop_.steps, 0));
    give(x, shape);
  }

  body_.take_sizes(std::vector(body_.symbols().in_order()));
  return outer_.loop(std::move(loop_), region_of(std::move(body_).finish()), operands_, results);
}

std::optional<SharedBytes> constant_bytes(Value x) {
  const Node& node = x.node();
  if (const auto* constant = node.as<Constant>()) {
    return constant->data;
  }
  const std::optional<std::int64_t> count = constant_count(node.shape);
  const auto* slice = node.as<Slice>();
  if (!count || (slice == nullptr && node.as<Reshape>() == nullptr)) {
    return std::nullopt;
  }

  const Value whole(x.builder(), node.operands[0]);
  std::optional<SharedBytes> data = constant_bytes(whole);
  if (!data || slice == nullptr) {
    return data;
  }
  const bool takes_rows =
      x.rank() > 0 && slice->starts[0].constant() && *count > 0 &&
      std::ranges::count(slice->steps, 1) == x.rank() &&
      std::equal(node.shape.begin() + 1, node.shape.end(), whole.shape().begin() + 1);
  if (!takes_rows) {
    return std::nullopt;
  }
  const std::size_t bytes = *count * size_of(x.type());
  data->bytes = data->bytes.substr(bytes / x.size(0).value() * slice->starts[0].value(), bytes);
  return data;
}

}  // namespace braze::graph
