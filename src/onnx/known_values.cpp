#include "onnx/known_values.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "graph/shape.h"
#include "reference/reference.h"
#include "symbolic/length.h"
#include "symbolic/real.h"
#include "symbolic/tape.h"

namespace braze::onnx {
namespace {

using graph::Node;
using graph::NodeId;
using graph::Value;
using reference::Array;
using reference::Element;
using Expressions = KnownValues::Expressions;

bool all_constant(const Expressions& elements) {
  return graph::constant_sizes(elements).has_value();
}

bool has_expressions(DType type) {
  return is_float(type) ? type == f32 || type == f64 : type != u64;
}

/// A real, as a value of this type holds it.
sym::Expr rounded(const sym::Expr& real, DType type) {
  return type == f32 ? sym::round_to_f32(real) : real;
}

/// The element whose bits, or whose value if it is an integer, the symbol has.
sym::Expr element_of(const sym::Expr& symbol, DType type) {
  return type == f32 ? sym::widen_bits(symbol) : symbol;
}

/// An operation whose operands or whose result are floats, but no cast to an integer.
std::optional<sym::Expr> on_floats(ScalarOp op, DType from, DType to, const Expressions& x) {
  if (op != ScalarOp::cast) {
    const std::optional<sym::Expr> result = sym::on_reals(op, x);
    return result ? std::optional(rounded(*result, to)) : std::nullopt;
  }
  if (is_float(to)) {
    return rounded(is_float(from) ? x[0] : sym::to_real(x[0]), to);
  }
  return sym::on_reals(ScalarOp::not_equal, {x[0], sym::real(0)});
}

bool mentions_symbols(const Node& node) {
  bool found = false;
  graph::map_sizes(node, [&](const sym::Expr& size) {
    found |= !size.constant();
    return size;
  });
  return found;
}

Array run(const Node& node, const std::vector<Array>& operands) {
  std::vector<const Array*> pointers;
  pointers.reserve(operands.size());
  for (const Array& operand : operands) {
    pointers.push_back(&operand);
  }
  return reference::run_node(node, pointers, {});
}

/// The operation on integers of unlimited width, where expressions can say it.
std::optional<sym::Expr> on_integers(ScalarOp op, const Expressions& x) {
  switch (op) {
    case ScalarOp::neg:
      return -x[0];
    case ScalarOp::abs:
      return sym::max(x[0], -x[0]);
    case ScalarOp::add:
      return x[0] + x[1];
    case ScalarOp::sub:
      return x[0] - x[1];
    case ScalarOp::mul:
      return x[0] * x[1];
    case ScalarOp::floor_div:
      return x[0] / x[1];
    case ScalarOp::floor_mod:
      return sym::select(sym::equal(x[1], 0), 0, x[0] % x[1]);
    case ScalarOp::max:
      return sym::max(x[0], x[1]);
    case ScalarOp::min:
      return sym::min(x[0], x[1]);
    case ScalarOp::equal:
      return sym::equal(x[0], x[1]);
    case ScalarOp::not_equal:
      return sym::not_equal(x[0], x[1]);
    case ScalarOp::less:
      return sym::less(x[0], x[1]);
    case ScalarOp::less_equal:
      return sym::less_equal(x[0], x[1]);
    case ScalarOp::select:
      return sym::select(sym::not_equal(x[0], 0), x[1], x[2]);
    default:
      return std::nullopt;
  }
}

std::optional<sym::Expr> on_booleans(ScalarOp op, const Expressions& x) {
  const auto holds = [&](int i) { return sym::not_equal(x[i], 0); };
  switch (op) {
    case ScalarOp::bit_not:
      return sym::equal(x[0], 0);
    case ScalarOp::bit_and:
      return sym::both(holds(0), holds(1));
    case ScalarOp::bit_or:
      return sym::any_of({holds(0), holds(1)});
    case ScalarOp::bit_xor:
      return sym::not_equal(x[0], x[1]);
    default:
      return on_integers(op, x);
  }
}

}  // namespace

bool is_short(const sym::Expr& size) {
  return !is_longer_than(size, max_size_operations);
}

void fail_too_many_sizes() {
  fail(ErrorKind::unsupported, "sizes and settings must come from tensors of at most {} elements",
       max_known_elements);
}

void KnownValues::bind(Value x, const Expressions& symbols) {
  if (graph::constant_count(x.shape()) == symbols.size()) {
    bound_[x.id()] = symbols;
    entry(x.id());
    entries_[x.id()] = find_entry(x.id());
  }
}

Expressions KnownValues::bound_symbols(Value x) const {
  return bound_.contains(x.id()) ? bound_.at(x.id()) : Expressions();
}

bool KnownValues::varies(const sym::Expr& size) const {
  const auto is_varying = [&](const sym::Expr& symbol) { return varying_.contains(symbol); };
  return builder_.conditions().is_late(size) ||
         (!varying_.empty() && std::ranges::any_of(symbols_of(size), is_varying));
}

std::optional<Expressions> KnownValues::expressions(Value x) {
  return is_float(x.type()) ? std::nullopt : elements_of(x);
}

Expressions KnownValues::reals(Value x) {
  x = builder_.cast(x, f64);
  if (std::optional<Expressions> known = elements_of(x)) {
    return std::move(*known);
  }
  Expressions pinned;
  for (const double value : evaluate(x).to_doubles()) {
    pinned.push_back(sym::real(value));
  }
  return pinned;
}

sym::Expr KnownValues::to_integer(const sym::Expr& real) {
  graph::Conditions& conditions = builder_.conditions();
  const std::optional<sym::Exact> exact = sym::to_exact_integer(real);
  return exact && !conditions.is_late(exact->condition) && conditions.decide(exact->condition)
             ? conditions.simplify(exact->value)
             : sym::to_integer(real);
}

std::optional<Expressions> KnownValues::elements_of(Value x) {
  const std::optional<Expressions>& elements = entry(x.id()).elements;
  return elements ? std::optional(builder_.conditions().simplify(*elements)) : std::nullopt;
}

Value KnownValues::fold(Value x) {
  const std::optional<Expressions> elements = expressions(x);
  if (!elements || x.node().operands.empty()) {
    return x;
  }
  return tensor_of_sizes(builder_, *elements, x.type(), x.shape());
}

bool KnownValues::is_constant(Value x) {
  return entry(x.id()).source == Source::constants;
}

bool KnownValues::must_be_read(Value x) {
  const Entry& known = entry(x.id());
  return !known.elements && known.source >= Source::varying;
}

Array KnownValues::evaluate(Value x) {
  if (entry(x.id()).source == Source::data) {
    fail_too_many_sizes();
  }

  std::unordered_map<NodeId, Array> arrays;
  std::int64_t budget = max_evaluated_elements;
  for (const NodeId id : steps_to(x.id())) {
    const Node node = graph::map_sizes(builder_.node(id),
                                       [&](const sym::Expr& size) { return sym::Expr(pin(size)); });
    budget -= graph::constant_count(node.shape).value_or(budget + 1);
    if (budget < 0) {
      fail(ErrorKind::unsupported, "finding a size would compute more than {} elements",
           max_evaluated_elements);
    }

    if (can_be_pinned(id)) {
      arrays[id] = pinned(node, bound_.contains(id) ? bound_.at(id) : *entries_[id].elements);
      continue;
    }
    std::vector<const Array*> operands;
    for (const NodeId operand : node.operands) {
      operands.push_back(&arrays.at(operand));
    }

    // A size may hang on the last bit of a float, so each step rounds as a device would.
    const Array exact = reference::run_node(node, operands, {});
    arrays[id] = Array::from_bytes(exact.type, exact.shape, exact.to_bytes());
  }
  return std::move(arrays.at(x.id()));
}

std::int64_t KnownValues::pin(const sym::Expr& size) {
  graph::Conditions& conditions = builder_.conditions();
  if (const std::optional<std::int64_t> known = conditions.simplify(size).constant()) {
    return *known;
  }
  if (conditions.is_late(size)) {
    throw graph::LateGuard();
  }
  if (conditions.sample() == nullptr) {
    throw NeedsSample();
  }

  const std::int64_t value = sym::evaluate(size, *conditions.sample());
  conditions.guard(sym::equal(size, value));
  return value;
}

/// Nodes come after their operands, so taking them in order needs no recursion.
const KnownValues::Entry& KnownValues::entry(NodeId id) {
  while (std::ssize(entries_) <= id) {
    entries_.push_back(find_entry(static_cast<NodeId>(entries_.size())));
  }
  return entries_[id];
}

KnownValues::Entry KnownValues::find_entry(NodeId id) {
  const Node& node = builder_.node(id);
  Entry entry = {source_of(id), std::nullopt};
  const std::optional<std::int64_t> count = graph::constant_count(node.shape);
  if (entry.source != Source::data && has_expressions(node.type) && count &&
      *count <= max_known_elements) {
    entry.elements = bound_.contains(id) ? bound_.at(id) : follow(node);
    if (bound_.contains(id)) {
      std::ranges::for_each(*entry.elements, [&](sym::Expr& x) { x = element_of(x, node.type); });
    }
  }
  if (entry.elements && all_constant(*entry.elements)) {
    entry.source = Source::constants;
  }
  return entry;
}

KnownValues::Source KnownValues::source_of(NodeId id) const {
  const Node& node = builder_.node(id);
  Source source = Source::constants;
  const auto add_size = [&](const sym::Expr& size) {
    if (!size.constant()) {
      source = std::max(source, varies(size) ? Source::varying : Source::symbols);
    }
    return size;
  };

  if (const auto bound = bound_.find(id); bound != bound_.end()) {
    std::ranges::for_each(bound->second, add_size);
    // Reading those of any other type again would tell no more.
    return has_expressions(node.type) ? source : Source::symbols;
  }
  if (node.as<graph::Input>() != nullptr || node.as<graph::Custom>() != nullptr ||
      node.control_flow() != nullptr) {
    return Source::data;
  }
  for (const NodeId operand : node.operands) {
    source = std::max(source, entries_[operand].source);
  }
  if (source < Source::varying) {
    graph::map_sizes(node, add_size);
  }
  return source;
}

std::optional<Expressions> KnownValues::follow(const Node& node) {
  if (const auto* size = node.as<graph::Size>()) {
    const sym::Expr value =
        is_float(node.type) ? rounded(sym::to_real(size->value), node.type) : size->value;
    const Expressions elements(graph::constant_count(node.shape).value_or(0), value);
    return fits(value, node.type) ? std::optional(elements) : std::nullopt;
  }

  const auto is_known = [&](NodeId id) { return entries_[id].elements.has_value(); };
  const bool adds_at_indices = node.as<graph::Scatter>() != nullptr && node.scalar_op();
  if (mentions_symbols(node) || !std::ranges::all_of(node.operands, is_known) || node.is_anchor() ||
      !node.results.empty() || adds_at_indices || node.is_selection()) {
    return std::nullopt;
  }

  if (node.operands.empty()) {
    Expressions elements;
    for (const Element element : run(node, {}).elements) {
      elements.emplace_back(element.integer());
    }
    return elements;
  }
  if (node.as<graph::Pointwise>() != nullptr) {
    return pointwise(node);
  }
  return node.scalar_op() ? reduce(node) : rearrange(node);
}

/// An operation that only moves elements is run on their positions in a list.
std::optional<Expressions> KnownValues::rearrange(const Node& node) const {
  const bool has_indices = node.as<graph::Gather>() != nullptr ||
                           node.as<graph::GatherElements>() != nullptr ||
                           node.as<graph::Scatter>() != nullptr;

  Expressions list;
  std::vector<Array> operands;
  for (const NodeId id : node.operands) {
    const Expressions& elements = entries_[id].elements.value();
    const bool are_indices = has_indices && operands.size() == 1;
    if (are_indices && !all_constant(elements)) {
      return std::nullopt;
    }

    Array array = {i64, graph::constant_sizes(builder_.node(id).shape).value(), {}};
    for (const sym::Expr& element : elements) {
      array.elements.push_back(
          Element::from_integer(are_indices ? element.value() : std::ssize(list)));
      list.push_back(element);
    }
    operands.push_back(std::move(array));
  }

  Expressions result;
  for (const Element position :
       run({node.operation, node.operands, i64, node.shape}, operands).elements) {
    result.push_back(list[position.integer()]);
  }
  return result;
}

/// Only a reduction or a scan of all the elements in one line, which is how a shape becomes a
/// count.
std::optional<Expressions> KnownValues::reduce(const Node& node) {
  Expressions totals = builder_.conditions().simplify(entries_[node.operands[0]].elements.value());
  const auto* scan = node.as<graph::Scan>();
  const bool is_one_line =
      scan != nullptr ? node.shape[scan->axis] == std::ssize(totals) && !scan->is_logarithmic
                      : graph::constant_count(node.shape) == 1;
  if (!is_one_line || totals.empty()) {
    return std::nullopt;
  }

  for (std::size_t i = 1; i < totals.size(); ++i) {
    const auto total = element(*node.scalar_op(), node.type, node.type, {totals[i - 1], totals[i]});
    if (!total || !is_short(*total) || !fits(*total, node.type)) {
      return std::nullopt;
    }
    totals[i] = *total;
  }
  return scan != nullptr ? totals : Expressions{totals.back()};
}

std::optional<Expressions> KnownValues::pointwise(const Node& node) {
  const DType from = builder_.node(node.operands.back()).type;
  Expressions result;
  for (std::int64_t i = 0; i < graph::constant_count(node.shape); ++i) {
    Expressions operands;
    for (const NodeId id : node.operands) {
      operands.push_back(builder_.conditions().simplify(entries_[id].elements.value()[i]));
    }
    const auto value = element(node.as<graph::Pointwise>()->op, from, node.type, operands);
    if (!value || !is_short(*value) || !fits(*value, node.type)) {
      return std::nullopt;
    }
    result.push_back(*value);
  }
  return result;
}

std::optional<sym::Expr> KnownValues::element(ScalarOp op, DType from, DType to,
                                              const Expressions& operands) {
  if (op == ScalarOp::cast && is_float(from) && is_integer(to)) {
    return to_integer(operands[0]);
  }
  if (is_float(from) || is_float(to)) {
    return on_floats(op, from, to, operands);
  }
  if (all_constant(operands)) {
    std::vector<Element> values;
    for (const sym::Expr& operand : operands) {
      values.push_back(Element::from_integer(operand.value()));
    }
    return (converts(op) ? reference::convert(op, values[0], from, to)
                         : reference::apply(op, from, values))
        .integer();
  }

  if (op == ScalarOp::cast) {
    return to == boolean ? sym::not_equal(operands[0], 0) : operands[0];
  }
  if (op == ScalarOp::trunc_div || op == ScalarOp::trunc_mod) {
    const bool rounds_down = builder_.conditions().decide(
        sym::both(sym::less_equal(0, operands[0]), sym::less_equal(0, operands[1])));
    op = op == ScalarOp::trunc_div ? ScalarOp::floor_div : ScalarOp::floor_mod;
    return rounds_down ? on_integers(op, operands) : std::nullopt;
  }
  return from == boolean ? on_booleans(op, operands) : on_integers(op, operands);
}

/// Expressions do not wrap. Exporters keep sizes in i32, which is worth a guard.
bool KnownValues::fits(const sym::Expr& value, DType type) {
  if (type == i64 || is_float(type)) {
    return true;
  }
  const sym::Expr within = sym::both(sym::less_equal(Scalar::lowest(type).as_integer(), value),
                                     sym::less_equal(value, Scalar::highest(type).as_integer()));
  graph::Conditions& conditions = builder_.conditions();
  return type == i32 ? conditions.decide(within) : conditions.proves(within);
}

bool KnownValues::can_be_pinned(NodeId id) const {
  return bound_.contains(id) || (entries_[id].elements && !is_float(builder_.node(id).type));
}

/// The nodes to compute, in order, back to those whose elements are known.
std::vector<NodeId> KnownValues::steps_to(NodeId id) const {
  std::vector<NodeId> steps;
  for (std::set<NodeId> pending = {id}; !pending.empty();) {
    steps.push_back(pending.extract(std::prev(pending.end())).value());
    if (!can_be_pinned(steps.back())) {
      const std::vector<NodeId>& operands = builder_.node(steps.back()).operands;
      pending.insert(operands.begin(), operands.end());
    }
  }
  std::ranges::reverse(steps);
  return steps;
}

Array KnownValues::pinned(const Node& node, const Expressions& elements) {
  Array array = {node.type, graph::constant_sizes(node.shape).value(), {}};
  for (const sym::Expr& element : elements) {
    // The symbol of a float holds its bits.
    const std::int64_t value = pin(element);
    array.elements.push_back(Element::from_scalar(Scalar::load(node.type, &value)));
  }
  return array;
}

Value tensor_of_sizes(graph::Builder& builder, const Expressions& elements, DType type,
                      const graph::Shape& shape) {
  if (!elements.empty() && std::ranges::count(elements, elements[0]) == std::ssize(elements)) {
    return builder.size(elements[0], type, shape);
  }

  if (all_constant(elements)) {
    std::string bytes(elements.size() * size_of(type), 0);
    for (std::size_t i = 0; i < elements.size(); ++i) {
      Scalar::from_integer(type, elements[i].value()).store(&bytes[i * size_of(type)]);
    }
    return builder.constant(type, shape, SharedBytes::own(std::move(bytes)));
  }

  std::vector<Value> parts;
  for (const sym::Expr& element : elements) {
    parts.push_back(builder.size(element, type, {1}));
  }
  return builder.reshape(builder.concat(parts, 0), shape);
}

}  // namespace braze::onnx
