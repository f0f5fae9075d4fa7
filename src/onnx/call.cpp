#include "onnx/call.h"

#include <algorithm>

#include "base/error.h"
#include "graph/shape.h"
#include "onnx/importer.h"
#include "onnx/operators.h"

namespace braze::onnx {
namespace {

template <typename T>
T only(const std::vector<T>& list, std::string_view name, std::string_view kind) {
  if (list.size() != 1) {
    fail_argument("it needs {} as its attribute '{}'", kind, name);
  }
  return list[0];
}

template <typename T>
T only_element(const std::vector<T>& elements, std::size_t index) {
  if (elements.size() != 1) {
    fail_argument("input {} has {} elements, not one", index, elements.size());
  }
  return elements[0];
}

}  // namespace

graph::Builder& Call::builder() const {
  return importer_.builder();
}

KnownValues& Call::known() const {
  return importer_.known();
}

bool Call::has_input(std::size_t index) const {
  return index < input_count() &&
         (given_ ? (*given_)[index].has_value() : !node_.inputs[index].empty());
}

Value Call::operator[](std::size_t index) const {
  if (!has_input(index)) {
    fail_argument("input {} is missing", index);
  }
  return given_ ? (*given_)[index].value() : importer_.lookup(node_.inputs[index]);
}

Value Call::input(std::size_t index, int rank) const {
  const Value x = (*this)[index];
  if (x.rank() != rank) {
    fail_argument("input {} has the shape {}, and needs rank {}", index,
                  graph::shape_text(x.shape()), rank);
  }
  return x;
}

Values Call::inputs(std::size_t first) const {
  Values values;
  for (std::size_t i = first; i < input_count(); ++i) {
    values.push_back((*this)[i]);
  }
  return values;
}

bool Call::wants_output(std::size_t index) const {
  return index < node_.outputs.size() && !node_.outputs[index].empty();
}

std::int64_t Call::input_type(std::size_t index) const {
  const DType held = (*this)[index].type();
  const NarrowTypes& types = importer_.contents().narrow_types;
  const auto found = given_ ? types.end() : types.find(node_.inputs[index]);
  return found != types.end() && element_type(found->second) == held ? found->second
                                                                     : element_code(held);
}

const TensorProto* Call::initializer(std::size_t index) const {
  return has_input(index) && !given_ ? importer_.find_weight(node_.inputs[index]) : nullptr;
}

Values Call::as_operator(std::string_view op, std::vector<std::optional<Value>> inputs) const {
  Call other = *this;
  other.given_ = std::move(inputs);
  return find_operator(op)->import(other);
}

Value Call::size_input(std::size_t index) const {
  return has_input(index) && !given_ ? importer_.lookup_sizes(node_.inputs[index]) : (*this)[index];
}

sym::Expr Call::read_size(Value x, std::int64_t least) const {
  const sym::Expr size =
      importer_.symbols().make(name_of(node_) + "_count", {least, sym::no_upper_bound});
  builder().read_sizes(x, {size});
  return size;
}

Shape Call::input_sizes(std::size_t index) const {
  const Value x = size_input(index);
  const Value integers = is_float(x.type()) ? builder().cast(x, i64) : x;
  if (std::optional<Shape> sizes = known().expressions(integers)) {
    return std::move(*sizes);
  }

  Shape sizes;
  for (const reference::Element element : known().evaluate(builder().cast(x, i64)).elements) {
    sizes.emplace_back(element.integer());
  }
  return sizes;
}

sym::Expr Call::input_size(std::size_t index) const {
  return only_element(input_sizes(index), index);
}

Integers Call::input_integers(std::size_t index) const {
  Integers numbers;
  for (const sym::Expr& size : input_sizes(index)) {
    numbers.push_back(pin(size));
  }
  return numbers;
}

std::vector<double> Call::input_reals(std::size_t index) const {
  return known().evaluate(size_input(index)).to_doubles();
}

double Call::input_real(std::size_t index) const {
  return only_element(input_reals(index), index);
}

std::vector<sym::Expr> Call::symbolic_reals(std::size_t index) const {
  return known().reals(size_input(index));
}

sym::Expr Call::symbolic_real(std::size_t index) const {
  return only_element(symbolic_reals(index), index);
}

std::optional<double> Call::constant_input(std::size_t index) const {
  const Value x = (*this)[index];
  if (graph::constant_count(x.shape()) != 1 || !known().is_constant(x)) {
    return std::nullopt;
  }
  return input_real(index);
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  return otherwise && !has(name) ? *otherwise : only(integers(name), name, "an integer");
}

std::int64_t Call::count(std::string_view name, std::optional<std::int64_t> otherwise) const {
  const std::int64_t value = integer(name, otherwise);
  if (value <= 0) {
    fail_argument("the attribute '{}' is {}, and must be positive", name, value);
  }
  return value;
}

bool Call::flag(std::string_view name, bool otherwise) const {
  return integer(name, otherwise ? 1 : 0) != 0;
}

double Call::real(std::string_view name, std::optional<double> otherwise) const {
  return otherwise && !has(name) ? *otherwise : only(reals(name), name, "a float");
}

std::string Call::text(std::string_view name) const {
  return only(texts(name), name, "a string");
}

std::string_view Call::choice(std::string_view name,
                              std::initializer_list<std::string_view> choices) const {
  const auto* found = has(name) ? std::ranges::find(choices, text(name)) : choices.begin();
  if (found == choices.end()) {
    fail(ErrorKind::unsupported, "the attribute '{}' is '{}', not one of {}", name, text(name),
         join(choices));
  }
  return *found;
}

int Call::axis(std::int64_t otherwise, int rank, std::string_view name) const {
  return graph::checked_axis(name, integer(name, otherwise), rank);
}

Integers Call::integers(std::string_view name, std::size_t length, std::int64_t otherwise) const {
  Integers values = has(name) ? integers(name) : Integers(length, otherwise);
  if (values.size() != length) {
    fail_argument("the attribute '{}' has {} values, not {}", name, values.size(), length);
  }
  return values;
}

Value Call::tensor(std::string_view name) const {
  if (!list(name).tensor) {
    fail_argument("it needs a tensor as its attribute '{}'", name);
  }
  return importer_.constant(*list(name).tensor);
}

const GraphProto& Call::body(std::string_view name) const {
  if (!list(name).graph) {
    fail_argument("it needs a graph as its attribute '{}'", name);
  }
  return *list(name).graph;
}

Values Call::run_graph(std::string_view name, const Values& arguments) const {
  return importer_.import_formula(body(name), arguments);
}

std::optional<Shape> Call::sizes_from(std::string_view name, std::size_t index) const {
  if (has(name)) {
    return Shape(integers(name).begin(), integers(name).end());
  }
  return has_input(index) ? std::optional(input_sizes(index)) : std::nullopt;
}

std::optional<std::vector<int>> Call::axes_from(std::string_view name, std::size_t index,
                                                int rank) const {
  const std::optional<Shape> sizes = sizes_from(name, index);
  if (!sizes) {
    return std::nullopt;
  }

  std::vector<int> axes;
  for (const sym::Expr& size : *sizes) {
    axes.push_back(graph::checked_axis(name, pin(size), rank));
  }
  graph::checked_axes(name, axes, rank);
  return axes;
}

bool Call::decide(const sym::Expr& likely) const {
  return builder().conditions().decide(likely);
}

std::int64_t Call::pin(const sym::Expr& size) const {
  return known().pin(size);
}

std::int64_t Call::unrolled(const sym::Expr& count) const {
  const std::int64_t steps = pin(count);
  if (steps > max_unrolled_steps) {
    fail(ErrorKind::unsupported, "it takes {} steps, and at most {} are unrolled", steps,
         max_unrolled_steps);
  }
  return steps;
}

void Call::require(const sym::Expr& condition, std::string message,
                   std::vector<Shape> shapes) const {
  builder().conditions().require({condition, std::move(message), std::move(shapes)});
}

const Attribute& Call::list(std::string_view name) const {
  static const Attribute none;
  const auto found = node_.attributes.find(name);
  return found == node_.attributes.end() ? none : found->second;
}

}  // namespace braze::onnx
