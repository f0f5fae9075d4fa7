#include "graph/passes/dequantized.h"

#include <algorithm>

#include "graph/passes/rebuild.h"
#include "graph/views.h"

namespace braze::graph {
namespace {

using Nodes = std::vector<Node>;

/// A dequantisation's own, and those that exporters apply to queries and keys.
constexpr std::size_t max_scales = 3;

/// Keeps the search linear on a graph with very long chains of views.
constexpr std::size_t max_steps = 32;

bool is_code(DType type) {
  return is_byte(type) || is_fp8(type);
}

/// Whether the node is a cast that changes no number.
bool is_exact_cast(const Nodes& nodes, const Node& node) {
  const NodeId* operand = operands_of(node, ScalarOp::cast);
  if (operand == nullptr) {
    return false;
  }
  const DType from = nodes[*operand].type;
  return !node.as<Pointwise>()->rounds || (is_byte(from) && node.type == i32) ||
         (is_code(from) && compute_type(node.type) == f32);
}

/// Goes on up through views and exact casts. With `holds_codes`, any i32 is known to be small.
Viewed peeled(const Nodes& nodes, Viewed viewed, bool holds_codes) {
  for (std::size_t step = 0; step < max_steps; ++step) {
    const Node& node = nodes[viewed.source];
    const NodeId* cast = operands_of(node, ScalarOp::cast);
    if (is_view(node)) {
      viewed.views.insert(viewed.views.begin(), viewed.source);
    } else if (!is_exact_cast(nodes, node) &&
               !(holds_codes && cast != nullptr && nodes[*cast].type == i32 && node.type == f32)) {
      break;
    }
    viewed.source = node.operands[0];
  }
  return viewed;
}

std::optional<Spread> spread_of(const Nodes& nodes, Viewed viewed) {
  const Shape& shape = nodes[viewed.views.empty() ? viewed.source : viewed.views.back()].shape;
  viewed = peeled(nodes, std::move(viewed), /*holds_codes=*/false);
  const Node& source = nodes[viewed.source];
  Spread spread{viewed.source, 0, Shape(shape.size(), 1)};
  if (source.as<Fill>() != nullptr || sym::product(source.shape) == 1) {
    return spread;
  }

  const std::optional<Strided> layout = viewed.layout(nodes);
  if (!layout) {
    return std::nullopt;
  }
  spread.first = layout->first;
  sym::Expr stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const Strided::Axis runs = layout->runs(axis);
    if (runs.size() > 1 || (runs.size() == 1 && runs[0].stride != 0 && runs[0].stride != stride)) {
      return std::nullopt;
    }
    spread.shape[axis] = runs.empty() || runs[0].stride == 0 ? 1 : shape[axis];
    stride = stride * spread.shape[axis];
  }
  return spread;
}

bool is_zero_point(const Nodes& nodes, const Spread& zero, DType type) {
  const std::optional<std::vector<double>> values = zero.values(nodes);
  const auto is_held = [&](double x) { return Scalar::from_double(type, x).as_double() == x; };
  return is_byte(type) &&
         (nodes[zero.source].type == type || (values && std::ranges::all_of(*values, is_held)));
}

std::optional<Dequantized> find(const Nodes& nodes, Viewed viewed, std::size_t scales) {
  viewed = peeled(nodes, std::move(viewed), /*holds_codes=*/true);
  const Node& node = nodes[viewed.source];
  const auto operand = [&](int i) { return Viewed{node.operands[i], viewed.views}; };
  if (is_code(node.type)) {
    return Dequantized{viewed, node.type};
  }

  if (operands_of(node, ScalarOp::sub) != nullptr && (node.type == i32 || node.type == f32)) {
    const Viewed codes = peeled(nodes, operand(0), /*holds_codes=*/true);
    const DType type = nodes[codes.source].type;
    const std::optional<Spread> zero = is_code(type) ? spread_of(nodes, operand(1)) : std::nullopt;
    if (zero && zero->is(nodes, 0)) {
      return Dequantized{codes, type};
    }
    return zero && is_zero_point(nodes, *zero, type) ? std::optional(Dequantized{codes, type, zero})
                                                     : std::nullopt;
  }

  const bool is_scaled = operands_of(node, ScalarOp::mul) != nullptr &&
                         compute_type(node.type) == f32 && scales < max_scales;
  for (int side = 0; is_scaled && side < 2; ++side) {
    std::optional<Dequantized> found = find(nodes, operand(side), scales + 1);
    if (const auto scale = found ? spread_of(nodes, operand(1 - side)) : std::nullopt) {
      found->scales.push_back(*scale);
      return found;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Strided> Viewed::layout(const Nodes& nodes) const {
  const Shape* shape = &nodes[source].shape;
  std::optional<Strided> strided = Strided::dense(*shape);
  for (const NodeId view : views) {
    strided = strided ? strided->through(nodes[view], *shape) : std::nullopt;
    shape = &nodes[view].shape;
  }
  return strided;
}

std::optional<std::vector<double>> Spread::values(const Nodes& nodes) const {
  const Node& node = nodes[source];
  if (const auto* fill = node.as<Fill>()) {
    return std::vector{fill->value.as_double()};
  }
  const std::optional<std::int64_t> count = sym::product(shape).constant();
  if (node.as<Constant>() == nullptr || !first.constant() || !count) {
    return std::nullopt;
  }

  std::vector<double> numbers;
  const char* const bytes = node.as<Constant>()->data.bytes.data();
  for (std::int64_t at = first.value(); at < first.value() + *count; ++at) {
    numbers.push_back(Scalar::load(node.type, bytes + at * size_of(node.type)).as_double());
  }
  return numbers;
}

bool Spread::is(const Nodes& nodes, double number) const {
  const std::optional<std::vector<double>> numbers = values(nodes);
  return numbers && std::ranges::count(*numbers, number) == std::ssize(*numbers);
}

std::optional<Dequantized> find_dequantized(const Nodes& nodes, NodeId id) {
  return find(nodes, Viewed{id}, 0);
}

std::optional<Spread> find_spread(const Nodes& nodes, NodeId id) {
  return spread_of(nodes, {id});
}

}  // namespace braze::graph
