#include "graph/passes/attention/sources.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/dtype.h"
#include "graph/passes/attention/pattern.h"
#include "graph/passes/rebuild.h"
#include "graph/views.h"

namespace braze::graph::attention {
namespace {

using sym::Expr;

/// The most steps that are followed from an operand to memory.
constexpr std::size_t longest_chain = 16;
/// A scale within 2^20 of 1 cannot make a product overflow f32 by moving across it, unless the
/// scores themselves are nearly that large.
constexpr double most_scale_bits = 20;

/// If the node multiplies a tensor by a moderate number: that tensor, and that number.
std::optional<std::pair<NodeId, double>> scaling(const std::vector<Node>& nodes, NodeId id) {
  const bool divides = operands_of(nodes[id], ScalarOp::div) != nullptr;
  if (!divides && operands_of(nodes[id], ScalarOp::mul) == nullptr) {
    return std::nullopt;
  }
  const std::vector<NodeId>& sides = nodes[id].operands;
  for (std::size_t i = divides ? 1 : 0; i < 2; ++i) {
    const auto* fill = nodes[sides[i]].as<Fill>();
    const double number = fill != nullptr ? fill->value.as_double() : 0;
    if (std::abs(std::log2(std::abs(number))) <= most_scale_bits) {
      return std::pair(sides[1 - i], divides ? 1 / number : number);
    }
  }
  return std::nullopt;
}

/// The operand, and then what each node is a view, a cast or a multiple of.
std::vector<NodeId> chain_from(const std::vector<Node>& nodes, NodeId operand, bool may_scale) {
  std::vector<NodeId> chain = {operand};
  while (chain.size() < longest_chain) {
    const NodeId last = chain.back();
    const auto scaled = may_scale ? scaling(nodes, last) : std::nullopt;
    const std::optional<NodeId> inner = is_view(nodes[last]) ? nodes[last].operands[0]
                                        : scaled             ? scaled->first
                                                             : recast_operand(nodes, last);
    if (!inner) {
      break;
    }
    chain.push_back(*inner);
  }
  return chain;
}

std::optional<Strided> reshaped(const Strided& view, const Shape& shape) {
  return view.through({Reshape{}, {}, f32, shape}, {});
}

std::optional<Source> read_along(const std::vector<Node>& nodes, const std::vector<NodeId>& chain,
                                 bool is_transposed) {
  Source source{chain.back(), Strided::dense(nodes[chain.back()].shape)};
  for (std::size_t i = chain.size() - 1; i-- > 0;) {
    const Node& node = nodes[chain[i]];
    if (is_view(node)) {
      const std::optional<Strided> next = source.view.through(node, nodes[chain[i + 1]].shape);
      if (!next) {
        return std::nullopt;
      }
      source.view = *next;
    } else if (const auto scaled = scaling(nodes, chain[i])) {
      source.scale *= scaled->second;
    } else if (is_half(node.type) && node.type != nodes[source.node].type) {
      return std::nullopt;
    }
  }

  std::vector<Strided::Axis>& axes = source.view.axes;
  Strided::Axis matrices;
  for (std::size_t axis = 0; axis + 2 < axes.size(); ++axis) {
    matrices.insert(matrices.end(), axes[axis].begin(), axes[axis].end());
  }
  axes = {matrices, axes.end()[is_transposed ? -1 : -2], axes.end()[is_transposed ? -2 : -1]};
  axes = {source.view.runs(0), source.view.runs(1), source.view.runs(2)};
  const bool has_dense_rows = axes[2].empty() || (axes[2].size() == 1 && axes[2][0].stride == 1);
  return has_dense_rows && axes[1].size() <= 1 ? std::optional(source) : std::nullopt;
}

/// How many matrices in a row are the same one, if that is constant.
std::int64_t repeats_in(const Strided::Axis& matrices) {
  return !matrices.empty() && matrices.back().stride == 0
             ? std::max<std::int64_t>(matrices.back().size.constant().value_or(1), 1)
             : 1;
}

}  // namespace

std::optional<Expr> Source::heads() const {
  const Strided::Axis& runs = view.axes[0];
  const std::int64_t group = repeats_in(runs);
  return runs.size() == (group > 1 ? 3 : 2) ? std::optional(runs[1].size * group) : std::nullopt;
}

std::optional<HeadMatrix> Source::split(const Expr& batch, const Expr& heads) const {
  const std::int64_t repeats = repeats_in(view.axes[0]);
  const std::optional<Expr> shared = exact_quotient(heads, repeats);
  const std::optional<Strided> parts =
      reshaped({view.first, {view.axes[0]}}, {batch, shared.value_or(heads), shared ? repeats : 1});
  if (!parts || parts->runs(0).size() > 1 || parts->runs(1).size() > 1) {
    return std::nullopt;
  }

  const auto stride = [](const Strided::Axis& runs) { return runs.empty() ? 0 : runs[0].stride; };
  return HeadMatrix{.tensor = -1,
                    .size = view.axes[2].empty() ? 1 : view.axes[2][0].size.value(),
                    .first = view.first,
                    .batch = stride(parts->runs(0)),
                    .head = stride(parts->runs(1)),
                    .row = stride(view.axes[1]),
                    .group = shared ? repeats : 1};
}

std::vector<Source> sources_of(std::vector<Node>& nodes, NodeId operand, bool is_transposed,
                               DType type, bool may_scale) {
  std::vector<Source> sources;
  std::optional<NodeId> nearest;
  for (std::vector chain = chain_from(nodes, operand, may_scale); !chain.empty();
       chain.pop_back()) {
    if (nodes[chain.back()].type != type) {
      continue;
    }
    nearest = chain.back();
    if (const std::optional<Source> source = read_along(nodes, chain, is_transposed)) {
      sources.push_back(*source);
    }
  }

  // The last resort is a copy in the right order. A cast of it is exact.
  const bool has_no_scale =
      chain_from(nodes, operand, false).size() >= chain_from(nodes, operand, may_scale).size();
  if (nodes[operand].type == type || (nearest && has_no_scale) ||
      (type == f32 && is_half(nodes[operand].type))) {
    Shape shape = nodes[operand].shape;
    std::vector<int> axes(shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    if (is_transposed) {
      std::swap(axes.end()[-1], axes.end()[-2]);
      std::swap(shape.end()[-1], shape.end()[-2]);
    }
    const auto copy = static_cast<NodeId>(nodes.size());
    nodes.push_back({Transpose{axes}, {operand}, nodes[operand].type, shape});
    if (nodes[operand].type != type) {
      nodes.push_back({Pointwise{ScalarOp::cast}, {copy}, type, shape});
    }
    sources.push_back(*read_along(nodes, {static_cast<NodeId>(nodes.size()) - 1}, false));
  }
  return sources;
}

DType narrowest_source_type(const std::vector<Node>& nodes, NodeId operand) {
  for (const NodeId id : chain_from(nodes, operand, true)) {
    if (is_half(nodes[id].type)) {
      return nodes[id].type;
    }
  }
  return nodes[operand].type;
}

}  // namespace braze::graph::attention
