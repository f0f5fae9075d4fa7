// The classes of braze/graph.h.

#include "braze/graph.h"

#include <unordered_set>

#include "api/graph/graph_access.h"
#include "base/error.h"
#include "base/overloaded.h"
#include "graph/ops/registry.h"
#include "graph/shape.h"
#include "graph/text/text.h"

namespace braze {

using Access = GraphAccess;

struct Dim::Symbolic {
  sym::Expr expr;
};

struct Graph::State : graph::Builder, std::enable_shared_from_this<State> {
  std::unordered_set<std::string> size_names;
};

graph::Graph GraphAccess::finish(const Graph& graph) {
  return graph.state_->finish();
}

sym::Expr GraphAccess::unwrap(const Dim& dim) {
  return dim.symbolic_ ? dim.symbolic_->expr : dim.constant_;
}

graph::Shape GraphAccess::unwrap(const std::vector<Dim>& shape) {
  graph::Shape sizes;
  for (const Dim& dim : shape) {
    sizes.push_back(unwrap(dim));
  }
  return sizes;
}

graph::Value GraphAccess::unwrap(const Value& value) {
  return {*value.graph_.state_, value.node_};
}

graph::Operand GraphAccess::unwrap(const Operand& operand) {
  return match(
      operand.value_, [](const Value& tensor) { return graph::Operand(unwrap(tensor)); },
      [](const Dim& size) { return graph::Operand(unwrap(size)); },
      [](double number) { return graph::Operand(number); },
      [](std::int64_t number) { return graph::Operand(number); },
      [](std::uint64_t number) { return graph::Operand(Scalar::load(u64, &number)); });
}

graph::Argument GraphAccess::unwrap(const OpArgument& argument) {
  using Result = graph::Argument;
  return match(
      argument.value_, [](std::monostate) -> Result { return std::nullopt; },
      [](const Operand& operand) -> Result { return unwrap(operand); },
      [](const OpArgument::List& items) -> Result {
        Result::List unwrapped;
        for (const OpArgument& item : items) {
          unwrapped.push_back(unwrap(item));
        }
        return unwrapped;
      },
      [](const auto& type_or_word) -> Result { return type_or_word; });
}

Dim GraphAccess::wrap(const sym::Expr& expr) {
  Dim dim = expr.constant().value_or(0);
  if (!expr.constant()) {
    dim.symbolic_ = std::make_shared<const Dim::Symbolic>(Dim::Symbolic{expr});
  }
  return dim;
}

Value GraphAccess::wrap(graph::Value value) {
  return {Graph(static_cast<Graph::State&>(value.builder()).shared_from_this()), value.id()};
}

std::optional<std::int64_t> Dim::constant() const {
  return Access::unwrap(*this).constant();
}

Dim operator+(const Dim& a, const Dim& b) {
  return Access::wrap(Access::unwrap(a) + Access::unwrap(b));
}

Dim operator-(const Dim& a, const Dim& b) {
  return Access::wrap(Access::unwrap(a) - Access::unwrap(b));
}

Dim operator*(const Dim& a, const Dim& b) {
  return Access::wrap(Access::unwrap(a) * Access::unwrap(b));
}

Dim operator/(const Dim& a, const Dim& b) {
  return Access::wrap(Access::unwrap(a) / Access::unwrap(b));
}

Dim operator%(const Dim& a, const Dim& b) {
  return Access::wrap(Access::unwrap(a) % Access::unwrap(b));
}

std::string to_string(const Dim& dim) {
  return sym::to_string(Access::unwrap(dim));
}

Graph::Graph() : state_(std::make_shared<State>()) {}

Graph::Graph(std::shared_ptr<State> state) : state_(std::move(state)) {}

Graph Graph::from_text(const std::string& text, const std::string& origin) {
  Graph result;
  for (const sym::Expr& size : graph::parse_into(*result.state_, text, origin)) {
    if (size.kind() == sym::Kind::symbol) {
      result.state_->size_names.insert(size.name());
    }
  }
  return result;
}

std::string Graph::to_text() const {
  return graph::to_text(state_->finish());
}

void Graph::set_provenance(const std::string& name) {
  state_->set_provenance(graph::Provenance(name));
}

Dim Graph::dim(const std::string& name, const DimRange& range) {
  if (range.min < 0) {
    fail_argument("the size '{}' cannot be as low as {}", name, range.min);
  }
  const sym::Expr size = graph::checked_symbol(name, {range.min, range.max}, range.multiple_of);
  if (!state_->size_names.insert(name).second) {
    fail_argument("the size '{}' is declared twice", name);
  }
  return Access::wrap(size);
}

Value Graph::input(const std::string& name, DType dtype, const std::vector<Dim>& shape) {
  return Access::wrap(state_->input(name, dtype, Access::unwrap(shape)));
}

void Graph::output(const std::string& name, const Value& value) {
  state_->output(name, Access::unwrap(value));
}

Value Graph::constant(DType dtype, const std::vector<std::int64_t>& shape,
                      std::span<const std::byte> data) {
  std::string bytes(reinterpret_cast<const char*>(data.data()), data.size());
  return Access::wrap(
      state_->constant(dtype, {shape.begin(), shape.end()}, SharedBytes::own(std::move(bytes))));
}

Value Graph::full(DType dtype, const std::vector<Dim>& shape, const Operand& value) {
  const graph::Value element = graph::tensor_of(*state_, Access::unwrap(value), dtype);
  return Access::wrap(state_->broadcast(state_->cast(element, dtype), Access::unwrap(shape)));
}

Value Graph::arange(const Dim& count, DType dtype) {
  return Access::wrap(state_->iota(dtype, {Access::unwrap(count)}, 0));
}

DType Value::dtype() const {
  return Access::unwrap(*this).type();
}

int Value::rank() const {
  return Access::unwrap(*this).rank();
}

std::vector<Dim> Value::shape() const {
  std::vector<Dim> sizes;
  sizes.reserve(rank());
  for (int axis = 0; axis < rank(); ++axis) {
    sizes.push_back(size(axis));
  }
  return sizes;
}

Dim Value::size(int axis) const {
  return Access::wrap(Access::unwrap(*this).size(axis));
}

Value call_op(const std::string& name, const std::vector<OpArgument>& arguments,
              const std::map<std::string, OpArgument>& named) {
  std::vector<graph::Argument> by_position;
  by_position.reserve(arguments.size());
  for (const OpArgument& argument : arguments) {
    by_position.push_back(Access::unwrap(argument));
  }
  graph::NamedArguments by_name;
  for (const auto& [parameter, argument] : named) {
    by_name.emplace(parameter, Access::unwrap(argument));
  }
  return Access::wrap(graph::call_op(name, std::move(by_position), by_name));
}

}  // namespace braze
