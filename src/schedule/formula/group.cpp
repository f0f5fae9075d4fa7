#include "schedule/formula/group.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/overloaded.h"
#include "schedule/formula/exact_indices.h"
#include "schedule/formula/indexing.h"
#include "schedule/formula/shared_reads.h"
#include "schedule/formula/unroll.h"

namespace braze::schedule {
namespace {

using graph::NodeId;
using graph::Shape;

/// In elements.
constexpr int widest_vector = 8;

/// One element of a node.
struct Position {
  /// The node's shape or a reshape of it. Leaving a reshape undone until some view needs it keeps
  /// divisions out of the offsets of dense data.
  Shape shape;
  std::vector<Expr> indices;
  /// Where it does not hold, there is no such element, and its value is not used.
  Expr exists = 1;
  Expr flat = flatten(indices, shape);
};

/// The position's indices in a shape that differs from its own only by axes of size 1.
std::optional<std::vector<Expr>> across_unit_axes(const Position& position, const Shape& shape) {
  std::vector<Expr> indices(shape.size(), 0);
  auto source = position.shape.begin();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) {
      continue;
    }
    source = std::find_if(source, position.shape.end(), [](const Expr& size) { return size != 1; });
    if (source == position.shape.end() || *source != shape[axis]) {
      return std::nullopt;
    }
    indices[axis] = position.indices[source++ - position.shape.begin()];
  }
  return std::count(source, position.shape.end(), 1) == position.shape.end() - source
             ? std::optional(std::move(indices))
             : std::nullopt;
}

Reducer reducer_of(ScalarOp op) {
  return op == ScalarOp::add   ? Reducer::sum
         : op == ScalarOp::mul ? Reducer::product
         : op == ScalarOp::max ? Reducer::max
                               : Reducer::min;
}

class Inliner {
 public:
  Inliner(const graph::Graph& graph, std::span<const Precision> precisions, const Group& group,
          const Memory& memory)
      : graph_(graph), precisions_(precisions), group_(group), memory_(memory) {}

  Inlined run(const std::vector<NodeId>& nodes) && {
    std::ranges::for_each(nodes, [&](NodeId node) { buffer_of(node); });
    Shape shape = group_.domain;
    std::vector<Expr> indices;
    for (int axis = 0; axis < shape.size(); ++axis) {
      indices.push_back(add_axis(shape[axis], std::ranges::count(group_.reduced_axes, axis) != 0));
    }
    element_ = {shape, indices};
    for (const int axis : group_.reduced_axes) {
      shape[axis] = 1;
      indices[axis] = 0;
    }
    const Position row = {shape, indices};

    for (const Group::Output& output : group_.outputs) {
      buffer_of(output.node);
    }
    for (const auto& [node, per_element] : group_.outputs) {
      if (group_.scatters) {
        write_updates(node);
        break;
      }
      if (graph_[node].is_selection()) {
        write_selection(node, row);
        break;
      }
      const Position& position = per_element ? element_ : row;
      const TermId stored = table_.cast(value(node, position), graph_[node].type);
      formula_.writes.push_back({buffer_of(node), position.flat, stored, per_element});
    }

    if (!checks_.empty()) {
      formula_.status = formula_.buffers.size();
      formula_.buffers.push_back(i64);
    }
    return {with_shared_reads(std::move(formula_)), std::move(nodes_)};
  }

 private:
  void write_updates(NodeId id) {
    const graph::Node& node = graph_[id];
    const auto& [op, axis] = *node.as<graph::Scatter>();
    std::vector<Expr> place = element_.indices;
    place[axis] = checked(value(node.operands[1], element_), node.shape[axis], 1);
    formula_.scatter = {checks_.at(place[axis]), op};

    add_span(product(node.shape));
    const TermId update = table_.cast(value(node.operands[2], element_), node.type);
    formula_.writes.push_back({buffer_of(id), flatten(place, node.shape), update, true});
  }

  void write_selection(NodeId id, const Position& row) {
    const graph::Node& node = graph_[id];
    Expr offset = row.flat;
    if (const auto* sort = node.as<graph::Sort>()) {
      formula_.sort = {sort->descending, node.shape[sort->axis]};
      offset = flatten(element_.indices, node.shape);
    } else {
      formula_.suppress = {product(std::span(node.shape).first(node.shape.size() - 1)),
                           node.as<graph::Suppress>()->limit};
    }
    formula_.writes.push_back({buffer_of(id), offset, value(node.operands[0], element_), true});
  }

  Expr add_axis(const Expr& extent, bool reduced) {
    if (extent == 1) {
      return 0;
    }
    Expr index = sym::symbol(braze::format("$i{}", formula_.axes.size()));
    formula_.axes.push_back({index, extent, reduced});
    return index;
  }

  /// A kept axis is never empty when a kernel runs, but a reduced one may be.
  const sym::Facts& facts(bool in_row) {
    const auto [known, is_new] = facts_.try_emplace(in_row);
    for (const Axis& axis : formula_.axes) {
      if (is_new && (in_row || !axis.reduced)) {
        known->second.assume(less(axis.index, axis.extent));
      }
    }
    return known->second;
  }

  int buffer_of(NodeId id) {
    const auto found = std::ranges::find(nodes_, id);
    if (found != nodes_.end()) {
      return static_cast<int>(found - nodes_.begin());
    }
    nodes_.push_back(id);
    formula_.buffers.push_back(graph_[id].type);
    return static_cast<int>(nodes_.size() - 1);
  }

  void add_span(const Expr& span) {
    if (std::ranges::count(formula_.spans, span) == 0) {
      formula_.spans.push_back(span);
    }
  }

  /// The position's indices along the node's own axes.
  std::vector<Expr> indices_in(const Position& position, const Shape& shape) {
    if (position.shape == shape) {
      return position.indices;
    }
    if (std::optional<std::vector<Expr>> same = across_unit_axes(position, shape)) {
      return std::move(*same);
    }
    sym::Facts known = facts(mentions_reduced_axis(position.flat));
    known.assume(position.exists);
    return unflatten(position.flat, shape, std::move(known));
  }

  bool mentions_reduced_axis(const Expr& expr) const {
    return std::ranges::any_of(formula_.axes, [&](const Axis& axis) {
      return axis.reduced && mentions(expr, axis.index);
    });
  }

  /// A term with expressions, which depends on the checks whose symbols they mention.
  TermId add_indexed(Term term) {
    for (const Expr& expr : expressions_of(term)) {
      for (const Expr& symbol : symbols_of(expr)) {
        const auto check = checks_.find(symbol);
        if (check != checks_.end() && std::ranges::count(term.operands, check->second) == 0) {
          term.operands.push_back(check->second);
        }
      }
    }
    return table_.add(std::move(term));
  }

  /// Rounds as a cast does, and gives the result in the type that it is computed in.
  TermId convert(TermId value, DType type) {
    return table_.cast(table_.cast(value, type), compute_type(type));
  }

  /// The value is no further from 0 than the span.
  TermId number(const Expr& value, const Expr& span, DType type) {
    const TermId index = add_indexed({Index{value}, {}, i64});
    if (formula_[index].operands.empty()) {
      exact_.add(index, {value, span});
    }
    return convert(index, type);
  }

  /// Dividing indices takes a multiplication, and dividing other integers a hundred instructions.
  TermId as_index_if_costly(TermId id, ScalarOp op) {
    const auto exact = info(op).costly ? exact_.of(id) : std::nullopt;
    if (!exact) {
      return id;
    }
    add_span(exact->span);
    return number(exact->value, exact->span, i64);
  }

  /// Whether there is such an element wherever the kernel runs, even if it is not used.
  bool is_always_inside(const Position& position) {
    std::vector<Expr> conditions;
    for (std::size_t axis = 0; axis < position.shape.size(); ++axis) {
      const Expr& index = position.indices[axis];
      conditions.insert(conditions.end(),
                        {less_equal(0, index), less(index, position.shape[axis])});
    }
    const Expr inside = all_of(conditions);
    return facts(mentions_reduced_axis(inside)).proves(inside);
  }

  TermId value(NodeId id, const Position& position) {
    if (std::ranges::count(short_of_padding_, position.exists) != 0 && is_always_inside(position)) {
      return value(id, {position.shape, position.indices, 1, position.flat});
    }

    const std::tuple key(id, position.flat.fingerprint(), position.exists.fingerprint());
    if (const auto found = values_.find(key); found != values_.end()) {
      return found->second;
    }

    add_span(product(graph_[id].shape));
    const TermId term = memory_.holds(id) ? read(id, position) : compute(id, position);
    return values_[key] = precisions_[id].is_rounded ? convert(term, graph_[id].type) : term;
  }

  TermId read(NodeId id, const Position& position) {
    const graph::Node& node = graph_[id];
    Expr offset = position.flat;
    if (const std::vector<Expr> strides = memory_.strides(id); !strides.empty()) {
      const std::vector<Expr> indices = indices_in(position, node.shape);
      offset = 0;
      Expr span = 0;
      for (std::size_t axis = 0; axis < strides.size(); ++axis) {
        offset = offset + indices[axis] * strides[axis];
        span = span + node.shape[axis] * max(strides[axis], -strides[axis]);
      }
      add_span(span);
    }
    const TermId stored =
        add_indexed({Read{buffer_of(id), offset, position.exists}, {}, node.type});
    return table_.cast(stored, compute_type(node.type));
  }

  TermId compute(NodeId id, const Position& position) {
    const graph::Node& node = graph_[id];
    const auto here = [&] { return indices_in(position, node.shape); };
    const auto operand_at = [&](std::vector<Expr> indices) {
      const NodeId operand = node.operands[0];
      return value(operand, {graph_[operand].shape, std::move(indices), position.exists});
    };

    return match(
        node.operation,
        [&](const graph::Fill& fill) { return convert(table_.literal(fill.value), node.type); },
        [&](const graph::Size& size) {
          const Expr span = max(size.value, -size.value);
          add_span(span);
          return number(size.value, span, node.type);
        },
        [&](const graph::Iota& iota) {
          return number(here()[iota.axis], node.shape[iota.axis], node.type);
        },
        [&](const graph::Pointwise& pointwise) {
          std::vector<TermId> operands;
          for (const NodeId operand : node.operands) {
            operands.push_back(value(operand, position));
          }
          if (!pointwise.rounds) {
            return operands[0];
          }
          if (pointwise.op == ScalarOp::bitcast) {
            const TermId bits = table_.cast(operands[0], graph_[node.operands[0]].type);
            return table_.cast(table_.add({Apply{pointwise.op}, {bits}, node.type}),
                               compute_type(node.type));
          }
          if (pointwise.op == ScalarOp::cast) {
            return convert(operands[0], node.type);
          }
          return as_index_if_costly(
              table_.apply(pointwise.op, operands, precisions_[id].is_approximate), pointwise.op);
        },
        [&](const graph::Reshape&) { return value(node.operands[0], position); },
        [&](const graph::Transpose& transpose) {
          const std::vector<Expr> indices = here();
          std::vector<Expr> source(indices.size());
          for (std::size_t axis = 0; axis < indices.size(); ++axis) {
            source[transpose.permutation[axis]] = indices[axis];
          }
          return operand_at(source);
        },
        [&](const graph::Broadcast&) {
          std::vector<Expr> indices = here();
          for (std::size_t axis = 0; axis < indices.size(); ++axis) {
            indices[axis] = graph_[node.operands[0]].shape[axis] == 1 ? 0 : indices[axis];
          }
          return operand_at(indices);
        },
        [&](const graph::Slice& slice) {
          std::vector<Expr> indices = here();
          for (std::size_t axis = 0; axis < indices.size(); ++axis) {
            indices[axis] = slice.starts[axis] + indices[axis] * slice.steps[axis];
          }
          return operand_at(indices);
        },
        [&](const graph::Concat& concat) { return choose_part(node, concat.axis, position); },
        [&](const graph::Gather& gather) {
          const std::vector<Expr> indices = here();
          const auto first = indices.begin() + gather.axis;
          const auto last = first + std::ssize(graph_[node.operands[1]].shape);
          std::vector<Expr> source(indices.begin(), first);
          source.emplace_back();
          source.insert(source.end(), last, indices.end());
          return look_up(node, gather.axis, {first, last}, source, position.exists);
        },
        [&](const graph::GatherElements& gather) {
          return look_up(node, gather.axis, here(), here(), position.exists);
        },
        [&](const graph::Reduce& reduce) {
          if (graph_[node.operands[0]].shape == node.shape) {
            return value(node.operands[0], position);
          }
          const TermId operand = value(node.operands[0], element_);
          return table_.add({Reduce{reducer_of(reduce.op)}, {operand}, formula_[operand].type});
        },
        [&](const graph::Scan& scan) {
          const TermId operand = value(node.operands[0], element_);
          const Reducer reducer = scan.is_logarithmic ? Reducer::log_sum : reducer_of(scan.op);
          return table_.add({Scan{reducer}, {operand}, formula_[operand].type});
        },
        [](const graph::Sort&) -> TermId { fail_internal("a sort is not in memory"); },
        [](const graph::Suppress&) -> TermId { fail_internal("a suppression is not in memory"); },
        [&](const graph::Scatter&) { return value(node.operands[0], position); },
        [&](const graph::Dequantize& format) { return decode(node, format, position); },
        [](const graph::Input&) -> TermId { fail_internal("an input is not in memory"); },
        [](const graph::Constant&) -> TermId { fail_internal("a constant is not in memory"); },
        [](const graph::ControlFlow&) -> TermId { fail_internal("control flow is in a group"); },
        [](const graph::Result&) -> TermId { fail_internal("a result is not in memory"); },
        [](const graph::Custom&) -> TermId { fail_internal("an operation is not in memory"); },
        [](const graph::Convolution&) -> TermId {
          fail_internal("a convolution is not in memory");
        },
        [](const graph::Window&) -> TermId { fail_internal("a window is not in memory"); },
        [](const graph::Attention&) -> TermId { fail_internal("attention is not in memory"); },
        [](const graph::Matmul&) -> TermId { fail_internal("a matmul is not in memory"); });
  }

  TermId decode(const graph::Node& node, const graph::Dequantize& format,
                const Position& position) {
    using enum ScalarOp;
    const std::vector<Expr> at = indices_in(position, node.shape);
    const auto element_of = [&](int operand, std::int64_t run) {
      const NodeId id = node.operands[operand];
      return value(id, {graph_[id].shape, {at[0], at[1] / run}, position.exists});
    };
    const auto literal = [&](DType type, double x) {
      return table_.literal(Scalar::from_double(type, x));
    };

    const int in_byte = 8 / format.bits;
    const TermId shifted = table_.apply(
        shift_right, {element_of(0, in_byte), number(at[1] % in_byte * format.bits, 8, u8)});
    const auto bits_under = [&](int mask) {
      return table_.apply(bit_and, {shifted, literal(u8, mask)});
    };

    // Each bit of the code halves the levels that are left.
    std::vector<TermId> levels;
    std::ranges::transform(format.levels, std::back_inserter(levels),
                           [&](float x) { return literal(f32, x); });
    for (int bit = 1; levels.size() > 1; bit *= 2, levels.resize(levels.size() / 2)) {
      const TermId is_set = table_.cast(bits_under(bit), boolean);
      for (std::size_t i = 0; i < levels.size() / 2; ++i) {
        levels[i] = table_.apply(select, {is_set, levels[2 * i + 1], levels[2 * i]});
      }
    }
    if (levels.empty()) {
      const TermId zero = node.operands.size() > 2 ? table_.cast(element_of(2, format.block), f32)
                                                   : literal(f32, format.default_zero());
      levels = {table_.apply(sub, {table_.cast(bits_under((1 << format.bits) - 1), f32), zero})};
    }
    return table_.apply(mul, {levels[0], element_of(1, format.block)});
  }

  bool completes_a_vector(const graph::Node& concat) const {
    const graph::Node& padding = graph_[concat.operands.back()];
    return concat.operands.size() == 2 && padding.as<graph::Fill>() != nullptr &&
           less(padding.shape.back(), min(concat.shape.back(), widest_vector)) == 1;
  }

  /// Every part of a concatenation is read under a condition, and the right one is selected.
  TermId choose_part(const graph::Node& node, int axis, const Position& position) {
    std::vector<Expr> indices = indices_in(position, node.shape);
    const Expr index = indices[axis];

    std::optional<TermId> chosen;
    Expr start = 0;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const Shape& shape = graph_[node.operands[i]].shape;
      const Expr reached = i == 0 ? 1 : less_equal(start, index);
      const Expr before_end = i + 1 == node.operands.size() ? 1 : less(index, start + shape[axis]);
      indices[axis] = index - start;
      start = start + shape[axis];

      Expr exists = sym::all_of({position.exists, reached, before_end});
      if (is_short_stack(graph_, node)) {
        indices[axis] = 0;
        exists = position.exists;
      }
      if (i == 0 && position.exists == 1 && exists != 1 && completes_a_vector(node)) {
        short_of_padding_.push_back(exists);
      }
      const TermId part = value(node.operands[i], {shape, indices, exists});
      chosen = chosen ? table_.apply(ScalarOp::select,
                                     {add_indexed({Index{reached}, {}, boolean}), part, *chosen})
                      : part;
    }
    return *chosen;
  }

  /// The data's element at `source`, whose index along `axis` is read at `where`.
  TermId look_up(const graph::Node& node, int axis, std::vector<Expr> where,
                 std::vector<Expr> source, const Expr& exists) {
    const Shape& shape = graph_[node.operands[0]].shape;
    const NodeId indices = node.operands[1];
    const TermId index = value(indices, {graph_[indices].shape, std::move(where), exists});

    const auto [place, is_valid] = within(index, shape[axis], exists);
    source[axis] = place;
    return value(node.operands[0], {shape, source, both(exists, is_valid)});
  }

  /// The index as an expression, and where it is in range. Elsewhere the run fails.
  std::pair<Expr, Expr> within(TermId index, const Expr& limit, const Expr& exists) {
    if (const auto exact = exact_.of(index)) {
      const bool in_row = mentions_reduced_axis(exact->value);
      sym::Facts unless_empty = facts(in_row);
      unless_empty.assume(both(exists, less(0, limit)));
      const Expr place = unless_empty.simplify(exact->value);
      if (unless_empty.proves(both(less_equal(0, place), less(place, limit)))) {
        add_span(exact->span);
        const TermId first = table_.literal(Scalar::from_integer(i64, 0));
        const bool has_elements = facts(in_row).proves(less(0, limit)) ||
                                  sym::Facts(all_of(graph_.guards)).proves(less(0, limit));
        return {place, has_elements ? 1 : less_equal(0, checked(first, limit, exists))};
      }
    }
    const Expr symbol = checked(index, limit, exists);
    return {symbol, less_equal(0, symbol)};
  }

  Expr checked(TermId index, const Expr& limit, const Expr& exists) {
    Expr symbol = sym::symbol(braze::format("$g{}", checks_.size()), {-1, sym::no_upper_bound});
    const TermId check = add_indexed({Check{symbol, limit, exists}, {index}, i64});
    checks_[symbol] = check;
    return symbol;
  }

  const graph::Graph& graph_;
  const std::span<const Precision> precisions_;
  const Group& group_;
  const Memory& memory_;

  /// Conditions that end inside a vector. Under one, each lane would be loaded by itself.
  std::vector<Expr> short_of_padding_;

  Formula formula_;
  TermTable table_{formula_};
  ExactIndices exact_{formula_};
  std::vector<NodeId> nodes_;

  Position element_;
  /// Computed on demand, since few groups need them.
  std::map<bool, sym::Facts> facts_;
  std::unordered_map<Expr, TermId> checks_;
  std::map<std::tuple<NodeId, sym::Fingerprint, sym::Fingerprint>, TermId> values_;
};

}  // namespace

bool is_short_stack(const graph::Graph& graph, const graph::Node& node) {
  const auto* concat = node.as<graph::Concat>();
  return concat != nullptr && concat->axis + 1 == std::ssize(node.shape) &&
         std::ssize(node.operands) <= max_unrolled &&
         std::ranges::all_of(node.operands, [&](NodeId id) { return graph[id].shape.back() == 1; });
}

Inlined inline_group(const graph::Graph& graph, std::span<const Precision> precisions,
                     const Group& group, const Memory& memory, const std::vector<NodeId>& nodes) {
  return Inliner(graph, precisions, group, memory).run(nodes);
}

}  // namespace braze::schedule
