#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "graph/ops/custom.h"
#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"
#include "graph/shape.h"
#include "graph/views.h"

namespace braze::graph {
namespace {

/// The most elements that folding reads from a constant, makes or compares. It covers the biases
/// and scales of large models, whose hidden sizes reach 2^14, and leaves their matrices in place.
constexpr std::int64_t max_folded_elements = std::int64_t{1} << 14;

bool is_small(const Node& node) {
  return constant_count(node.shape).value_or(INT64_MAX) <= max_folded_elements;
}

/// All that a node's value depends on, flattened so that it can be hashed.
struct Key {
  explicit Key(const Node& node) {
    append(std::array{node.operation.index(), static_cast<std::size_t>(node.type),
                      node.shape.size(), node.operands.size()});
    append(node.shape);
    append(node.operands);
    for (const auto& [type, shape] : node.results) {
      append(std::array{static_cast<std::size_t>(type), shape.size()});
      append(shape);
    }
    match(
        node.operation, [](const Input&) {}, [](const Reshape&) {}, [](const Broadcast&) {},
        [&](const Constant& constant) {
          if (is_small(node)) {
            bytes = constant.data.bytes;
          } else {
            append(std::array{reinterpret_cast<std::intptr_t>(constant.data.bytes.data())});
          }
        },
        [&](const Fill& fill) { append(std::array{fill.value.bits()}); },
        [&](const Size& size) { parts.push_back(size.value); },
        [&](const Iota& iota) { parts.emplace_back(iota.axis); },
        [&](const Pointwise& pointwise) {
          parts.emplace_back(static_cast<int>(pointwise.op));
          parts.emplace_back(static_cast<int>(pointwise.rounds));
        },
        [&](const Transpose& transpose) { append(transpose.permutation); },
        [&](const Slice& slice) {
          append(slice.starts);
          append(slice.steps);
        },
        [&](const Concat& concat) { parts.emplace_back(concat.axis); },
        [&](const Gather& gather) { parts.emplace_back(gather.axis); },
        [&](const GatherElements& gather) { parts.emplace_back(gather.axis); },
        [&](const Reduce& reduce) {
          parts.emplace_back(static_cast<int>(reduce.op));
          append(reduce.axes);
        },
        [&](const Scan& scan) {
          append(std::array<int, 3>{static_cast<int>(scan.op), scan.axis, scan.is_logarithmic});
        },
        [&](const Sort& sort) { append(std::array<int, 2>{sort.axis, sort.descending}); },
        [&](const Suppress& suppress) { parts.push_back(suppress.limit); },
        [&](const Scatter& scatter) {
          append(std::array{scatter.op ? static_cast<int>(*scatter.op) : -1, scatter.axis});
        },
        [&](const Custom& custom) {
          bytes = custom.operation->text;
          append(custom.sizes);
        },
        [](const ControlFlow&) { fail_internal("a graph with control flow is being simplified"); },
        [&](const Result& result) { parts.emplace_back(result.index); },
        [&](const Convolution& window) {
          append(window.strides);
          append(window.dilations);
          append(window.before);
          append(std::array<std::int64_t, 2>{window.groups, window.transposed});
        },
        [&](const Window& window) {
          append(window.kernel);
          append(window.strides);
          append(window.dilations);
          append(window.before);
          append(std::array<int, 2>{static_cast<int>(window.combine), window.transposed});
        },
        [&](const Attention& attention) {
          append(std::array{reinterpret_cast<std::intptr_t>(attention.operation.get())});
        },
        [&](const Dequantize& format) {
          append(std::array<std::int64_t, 2>{format.bits, format.block});
          for (const float level : format.levels) {
            parts.emplace_back(std::bit_cast<std::int32_t>(level));
          }
        },
        [&](const Matmul& matmul) {
          append(std::array{matmul.a_transposed, matmul.b_transposed, matmul.allows_int8});
        });
  }

  template <typename Range>
  void append(const Range& items) {
    parts.insert(parts.end(), items.begin(), items.end());
  }

  bool operator==(const Key&) const = default;

  std::uint32_t hash() const {
    // 2^64 over the golden ratio, which carries each bit of a part into the upper half.
    constexpr std::uint64_t mixer = 0x9e3779b97f4a7c15;
    std::uint64_t hash = std::hash<std::string_view>()(bytes);
    for (const sym::Expr& part : parts) {
      hash = (std::rotl(hash, 5) ^ part.hash()) * mixer;
    }
    return static_cast<std::uint32_t>(hash >> 32);
  }

  std::vector<sym::Expr> parts;
  std::string_view bytes;
};

/// Common subexpression elimination: finds a node's equal among earlier ones. It keeps no keys, and
/// so stays within the processor's cache for graphs on which a map's look-ups take most of the
/// time.
class KnownNodes {
 public:
  /// If it has no equal, the node is recorded as the one that will be the next of `nodes`.
  std::optional<NodeId> find(const Node& node, const std::vector<Node>& nodes) {
    if (2 * count_ >= slots_.size()) {
      grow();
    }
    const Key key(node);
    const std::uint32_t hash = key.hash();
    Slot& slot = probe(hash, [&](NodeId id) { return Key(nodes[id]) == key; });
    if (slot.id >= 0) {
      return slot.id;
    }
    slot = {hash, static_cast<NodeId>(nodes.size())};
    ++count_;
    return std::nullopt;
  }

 private:
  struct Slot {
    std::uint32_t hash = 0;
    NodeId id = -1;
  };

  /// The slot of the node that matches, or else a free one.
  Slot& probe(std::uint32_t hash, const auto& matches) {
    for (std::size_t i = hash;; ++i) {
      Slot& slot = slots_[i & (slots_.size() - 1)];
      if (slot.id < 0 || (slot.hash == hash && matches(slot.id))) {
        return slot;
      }
    }
  }

  void grow() {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.id >= 0) {
        probe(slot.hash, [](NodeId) { return false; }) = slot;
      }
    }
  }

  /// A power of two of slots, of which at most half are taken.
  std::vector<Slot> slots_ = std::vector<Slot>(16);
  std::size_t count_ = 0;
};

/// Whether every value of one type is a value of the other.
bool widens(DType from, DType to) {
  if (from == boolean || to == boolean) {
    return from == boolean;
  }
  return size_of(from) < size_of(to) && is_float(from) == is_float(to) &&
         (!is_signed_integer(from) || is_signed_integer(to));
}

/// Adds nodes to a graph, each in its simplest form and only once.
class Simplifier : Appender {
 public:
  explicit Simplifier(const Evaluator& evaluate) : evaluate_(evaluate) {}

  NodeId add(Node node, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    return node.as<Input>() != nullptr ? append(std::move(node)) : add(std::move(node));
  }

 private:
  const Node& operand(const Node& node, std::size_t i) const { return at(node.operands[i]); }

  NodeId add(Node node) {
    if (const std::optional<NodeId> simpler = rewrite(node)) {
      return *simpler;
    }
    const std::optional<NodeId> equal = known_.find(node, *nodes_);
    return equal ? *equal : append(std::move(node));
  }

  NodeId add_like(const Node& model, Operation operation, std::vector<NodeId> operands = {}) {
    return add({std::move(operation), std::move(operands), model.type, model.shape});
  }

  std::optional<NodeId> rewrite(const Node& node) {
    if (const auto* constant = node.as<Constant>()) {
      return rewrite_constant(node, constant->data.bytes);
    }
    if (const auto* size = node.as<Size>(); size != nullptr && size->value.constant()) {
      return add_like(node, Fill{Scalar::from_integer(node.type, size->value.value())});
    }
    if (const auto* iota = node.as<Iota>(); iota != nullptr && node.shape[iota->axis] == 1) {
      return add_like(node, Fill{Scalar::from_integer(node.type, 0)});
    }

    if (is_view(node)) {
      if (is_identity(node, operand(node, 0))) {
        return node.operands[0];
      }
      if (std::optional<Node> merged = merge_view(node, operand(node, 0))) {
        return add(std::move(*merged));
      }
      if (const std::optional<NodeId> part = first_part(node)) {
        return part;
      }
      if (const std::optional<NodeId> cast = cast_between_transposes(node)) {
        return cast;
      }
    }
    if (const std::optional<NodeId> folded = fold(node)) {
      return folded;
    }

    if (const auto* pointwise = node.as<Pointwise>()) {
      return pointwise->op == ScalarOp::cast ? rewrite_cast(node)
                                             : rewrite_pointwise(node, pointwise->op);
    }
    if (const auto* concat = node.as<Concat>()) {
      const std::optional<NodeId> rolled = as_roll(node, concat->axis);
      return rolled ? rolled : rewrite_concat(node, concat->axis);
    }
    if (node.as<Reduce>() != nullptr && node.shape == operand(node, 0).shape) {
      return node.operands[0];
    }
    if (const auto* scan = node.as<Scan>(); scan != nullptr && node.shape[scan->axis] == 1) {
      return node.operands[0];
    }
    if (const auto* matmul = node.as<Matmul>()) {
      const std::optional<NodeId> outer = as_outer_product(node, *matmul);
      return outer ? outer : absorb_transposes(node);
    }
    return std::nullopt;
  }

  std::optional<NodeId> rewrite_constant(const Node& node, std::string_view bytes) {
    if (bytes.empty()) {
      return add_like(node, Fill{Scalar::from_integer(node.type, 0)});
    }
    const std::size_t size = size_of(node.type);
    if (is_small(node) && bytes.substr(size) == bytes.substr(0, bytes.size() - size)) {
      return add_like(node, Fill{Scalar::load(node.type, bytes.data())});
    }
    return std::nullopt;
  }

  /// Evaluates a node whose operands are known, if the result takes no more room than they do.
  std::optional<NodeId> fold(const Node& node) {
    bool all_fills = node.as<Pointwise>() != nullptr;
    // A convolution of two small operands may still have the square of their size to add up.
    bool all_small = !node.operands.empty() && is_small(node) && node.results.empty() &&
                     node.as<Convolution>() == nullptr && node.as<Window>() == nullptr;
    std::int64_t stored = 1;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const Node& known = operand(node, i);
      const bool is_fill = known.as<Fill>() != nullptr;
      if (!is_fill && known.as<Constant>() == nullptr) {
        return std::nullopt;
      }
      all_fills = all_fills && is_fill;
      all_small = all_small && is_small(known);
      stored += is_fill || !all_small ? 1 : *constant_count(known.shape);
    }

    if (all_fills) {
      const std::optional<SharedBytes> one = evaluate(node, true);
      return one ? std::optional(add_like(node, Fill{Scalar::load(node.type, one->bytes.data())}))
                 : std::nullopt;
    }
    // Padding may double a constant, which would otherwise be copied in every call.
    const std::int64_t room = node.as<Concat>() != nullptr ? 2 * stored : stored;
    if (!all_small || node.as<Broadcast>() != nullptr || *constant_count(node.shape) > room) {
      return std::nullopt;
    }
    const std::optional<SharedBytes> data = evaluate(node, false);
    return data ? std::optional(add_like(node, Constant{*data})) : std::nullopt;
  }

  std::optional<SharedBytes> evaluate(Node node, bool one_element) const {
    Graph graph;
    for (NodeId& id : node.operands) {
      graph.nodes.push_back(at(id));
      id = static_cast<NodeId>(graph.nodes.size()) - 1;
    }
    graph.outputs.push_back({"value", static_cast<NodeId>(graph.nodes.size())});
    graph.nodes.push_back(std::move(node));
    if (one_element) {
      for (Node& each : graph.nodes) {
        each.shape.clear();
      }
    }

    try {
      return evaluate_(graph);
    } catch (const Error&) {
      // An index out of range fails the run, not the compilation; a start may need the call.
      return std::nullopt;
    }
  }

  /// Whether the node's elements come from memory, however the graph is fused.
  bool is_stored(const Node& node) const {
    return is_view(node)
               ? is_stored(operand(node, 0))
               : node.as<Input>() != nullptr || node.as<Result>() != nullptr || node.is_anchor();
  }

  /// PyTorch aligns the rows of a mask by padding them and cutting the padding off.
  std::optional<NodeId> first_part(const Node& view) const {
    const auto* slice = view.as<Slice>();
    const Node& whole = operand(view, 0);
    const bool is_first = slice != nullptr && whole.as<Concat>() != nullptr &&
                          operand(whole, 0).shape == view.shape &&
                          slice->starts == Shape(view.shape.size(), 0) &&
                          std::ranges::count(slice->steps, 1) == std::ssize(slice->steps);
    return is_first ? std::optional(whole.operands[0]) : std::nullopt;
  }

  /// The cast comes last instead, and the transposes merge.
  std::optional<NodeId> cast_between_transposes(Node view) {
    const Node cast = operand(view, 0);
    if (view.as<Transpose>() == nullptr || cast.scalar_op() != ScalarOp::cast ||
        operand(cast, 0).as<Transpose>() == nullptr) {
      return std::nullopt;
    }
    view.operands = cast.operands;
    view.type = operand(cast, 0).type;
    return add({cast.operation, {add(view)}, cast.type, view.shape});
  }

  std::optional<NodeId> rewrite_cast(const Node& node) {
    const Node& inner = operand(node, 0);
    if (inner.as<Pointwise>() == nullptr || inner.as<Pointwise>()->op != ScalarOp::cast) {
      return std::nullopt;
    }

    // A 16-bit float may be carried as f32, so either cast may round it.
    const Node& source = operand(inner, 0);
    const bool rounds = is_half(node.type) && !is_stored(source) &&
                        (node.as<Pointwise>()->rounds || inner.as<Pointwise>()->rounds);
    if (source.type == node.type && !rounds && widens(source.type, inner.type)) {
      return inner.operands[0];
    }
    return std::nullopt;
  }

  std::optional<NodeId> rewrite_pointwise(const Node& node, ScalarOp op) {
    const auto is = [&](std::size_t i, double value) {
      const Fill* fill = operand(node, i).as<Fill>();
      return fill != nullptr && fill->value == Scalar::from_double(fill->value.type(), value);
    };
    const NodeId x = node.operands.front();
    const NodeId y = node.operands.back();

    // x + 0 would turn -0 into 0; for integers, the two zeros are one.
    if (op == ScalarOp::add || op == ScalarOp::mul) {
      const double identity = op == ScalarOp::add ? -0.0 : 1.0;
      return is(1, identity) ? x : is(0, identity) ? std::optional(y) : std::nullopt;
    }
    if ((op == ScalarOp::sub && is(1, 0)) ||
        ((op == ScalarOp::div || op == ScalarOp::pow) && is(1, 1))) {
      return x;
    }
    if (op == ScalarOp::pow && is(0, 2) && is_float(node.type)) {
      return add_like(node, Pointwise{ScalarOp::exp2}, {y});
    }
    if (op == ScalarOp::pow && is(1, 0)) {
      return add_like(node, Fill{Scalar::from_integer(node.type, 1)});
    }
    if (op == ScalarOp::pow && is(1, 2)) {
      return add_like(node, Pointwise{ScalarOp::mul}, {x, x});
    }
    if (op == ScalarOp::pow && is(1, 3) && !is_half(node.type)) {
      // Two roundings are well within what pow is allowed.
      return add_like(node, Pointwise{ScalarOp::mul},
                      {add_like(node, Pointwise{ScalarOp::mul}, {x, x}), x});
    }
    if (op == ScalarOp::div) {
      return divide_by_power_of_two(node);
    }

    if (op == ScalarOp::select && (is(0, 0) || is(0, 1) || node.operands[1] == y)) {
      return is(0, 0) ? y : node.operands[1];
    }
    // Masks of keys are often written with a condition on the query that always holds.
    if (op == ScalarOp::less_equal && is(0, 0) && operand(node, 1).as<Iota>() != nullptr &&
        operand(node, 1).type == i64) {
      return add_like(node, Fill{Scalar::from_integer(boolean, 1)});
    }
    if (op == ScalarOp::bit_and && node.type == boolean && (is(0, 1) || is(1, 1))) {
      return is(0, 1) ? y : x;
    }
    return std::nullopt;
  }

  std::optional<NodeId> divide_by_power_of_two(const Node& node) {
    const Fill* divisor = operand(node, 1).as<Fill>();
    int exponent = 0;
    if (divisor == nullptr || std::frexp(divisor->value.as_double(), &exponent) != 0.5) {
      return std::nullopt;
    }

    const Scalar reciprocal = Scalar::from_double(node.type, 1 / divisor->value.as_double());
    if (reciprocal.as_double() * divisor->value.as_double() != 1) {
      return std::nullopt;
    }
    return add_like(node, Pointwise{ScalarOp::mul},
                    {node.operands[0], add_like(node, Fill{reciprocal})});
  }

  /// The two ends of a tensor, swapped, as a gather, which reads it in one place rather than two.
  /// Along the last axis that would break its vectors.
  std::optional<NodeId> as_roll(const Node& node, int axis) {
    if (node.operands.size() != 2 || axis + 1 == std::ssize(node.shape) ||
        operand(node, 0).as<Slice>() == nullptr) {
      return std::nullopt;
    }
    const NodeId whole = operand(node, 0).operands[0];
    const sym::Expr shift = operand(node, 1).shape[axis];
    const auto starts_at = [&](std::size_t i, const sym::Expr& start) {
      Shape starts(node.shape.size(), 0);
      starts[axis] = start;
      const auto* slice = operand(node, i).as<Slice>();
      return slice != nullptr && operand(node, i).operands[0] == whole && slice->starts == starts &&
             std::ranges::count(slice->steps, 1) == std::ssize(starts);
    };
    if (at(whole).shape != node.shape || !starts_at(0, shift) || !starts_at(1, 0)) {
      return std::nullopt;
    }

    const auto index = [&](Operation operation, std::vector<NodeId> operands = {}) {
      return add({std::move(operation), std::move(operands), i64, {node.shape[axis]}});
    };
    const NodeId shifted = index(Pointwise{ScalarOp::add}, {index(Iota{0}), index(Size{shift})});
    return add_like(
        node, Gather{axis},
        {whole, index(Pointwise{ScalarOp::floor_mod}, {shifted, index(Size{node.shape[axis]})})});
  }

  std::optional<NodeId> rewrite_concat(Node node, int axis) {
    const NodeId first = node.operands[0];
    if (std::erase_if(node.operands, [&](NodeId id) { return at(id).shape[axis] == 0; }) == 0) {
      return std::nullopt;
    }
    if (node.operands.size() > 1) {
      return add(std::move(node));
    }
    return add_like(node, Reshape{}, {node.operands.empty() ? first : node.operands[0]});
  }

  /// A sum of one term is pointwise work, as are a rotary embedding's positions by its frequencies.
  std::optional<NodeId> as_outer_product(const Node& node, const Matmul& matmul) {
    const std::size_t last = node.shape.size() - 1;
    const Node& a = operand(node, 0);
    if (a.shape[matmul.a_transposed ? last - 1 : last] != 1 || a.type != node.type ||
        operand(node, 1).as<Dequantize>() != nullptr) {
      return std::nullopt;
    }

    std::vector<NodeId> factors;
    for (std::size_t i = 0; i < 2; ++i) {
      Shape line = node.shape;
      line[last - i] = 1;
      const NodeId reshaped = add({Reshape{}, {node.operands[i]}, node.type, line});
      factors.push_back(add_like(node, Broadcast{}, {reshaped}));
    }
    return add_like(node, Pointwise{ScalarOp::mul}, factors);
  }

  /// Libraries take either order of the last two axes, but one of them must be the dense one.
  std::optional<NodeId> absorb_transposes(Node node) {
    Matmul& matmul = std::get<Matmul>(node.operation);
    const std::size_t last = node.shape.size() - 1;
    for (std::size_t i = 0; i < 2; ++i) {
      Node view = operand(node, i);
      auto* transpose = std::get_if<Transpose>(&view.operation);
      if (transpose == nullptr || transpose->permutation[last - 1] != last) {
        continue;
      }

      std::swap(transpose->permutation[last - 1], transpose->permutation[last]);
      std::swap(view.shape[last - 1], view.shape[last]);
      node.operands[i] = add(std::move(view));
      bool& transposed = i == 0 ? matmul.a_transposed : matmul.b_transposed;
      transposed = !transposed;
      return add(std::move(node));
    }
    return std::nullopt;
  }

  const Evaluator& evaluate_;
  KnownNodes known_;
};

}  // namespace

Graph simplify(Graph graph, const Evaluator& evaluate) {
  Simplifier simplifier(evaluate);
  return remove_dead_code(
      rebuild(remove_dead_code(std::move(graph)), [&](NodeId, Node node, std::vector<Node>& nodes) {
        return simplifier.add(std::move(node), nodes);
      }));
}

}  // namespace braze::graph
