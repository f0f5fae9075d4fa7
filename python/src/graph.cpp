// The builder as it is, for braze._tracing to give it NumPy's face.
#include "braze/graph.h"

#include <nanobind/operators.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "arrays.h"
#include "bindings.h"
#include "braze/operation.h"

namespace braze::python {
namespace {

Operand to_operand(nb::handle object) {
  if (nb::isinstance<Value>(object)) {
    return nb::cast<Value>(object);
  }
  if (nb::isinstance<Dim>(object)) {
    return nb::cast<Dim>(object);
  }
  if (nb::isinstance<nb::float_>(object)) {
    return nb::cast<double>(object);
  }
  if (std::int64_t number = 0; nb::try_cast(object, number)) {
    return number;
  }
  if (std::uint64_t number = 0; nb::try_cast(object, number)) {
    return number;
  }
  refuse(std::string(nb::repr(object).c_str()) + " is not a number of up to 64 bits");
}

OpArgument to_argument(nb::handle object);

std::vector<OpArgument> to_arguments(nb::handle objects) {
  std::vector<OpArgument> arguments;
  for (const nb::handle item : objects) {
    arguments.push_back(to_argument(item));
  }
  return arguments;
}

OpArgument to_argument(nb::handle object) {
  if (object.is_none()) {
    return std::nullopt;
  }
  if (nb::isinstance<nb::str>(object)) {
    return nb::cast<std::string>(object);
  }
  if (nb::isinstance<nb::list>(object)) {
    return to_arguments(object);
  }
  if (DType dtype = f32; nb::try_cast(object, dtype, /*convert=*/false)) {
    return dtype;
  }
  return to_operand(object);
}

Value call_by_name(const std::string& name, const nb::args& arguments, const nb::kwargs& named) {
  std::map<std::string, OpArgument> by_name;
  for (const auto [parameter, argument] : named) {
    by_name.emplace(nb::cast<std::string>(parameter), to_argument(argument));
  }
  return call_op(name, to_arguments(arguments), by_name);
}

std::vector<Value> apply_operation(const Operation& operation, const std::vector<Value>& inputs,
                                   const nb::dict& attributes) {
  std::map<std::string, Operand> values;
  for (const auto [name, value] : attributes) {
    values.emplace(nb::cast<std::string>(name), to_operand(value));
  }
  return custom(operation, inputs, values);
}

Value constant(Graph& graph, nb::handle array) {
  const Tensor tensor = borrow(array, Use::input);
  std::vector<std::byte> bytes(tensor.byte_count());
  without_gil([&] { tensor.read(bytes.data()); });
  return graph.constant(tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}, bytes);
}

}  // namespace

void bind_graph(nb::module_& module) {
  nb::class_<Dim>(module, "Dim", not_public)
      .def(nb::init<std::int64_t>())
      .def_prop_ro("constant", &Dim::constant)
      .def("__str__", [](const Dim& self) { return to_string(self); })
      .def(nb::self + nb::self)
      .def(nb::self - nb::self)  // NOLINT(misc-redundant-expression)
      .def(nb::self * nb::self)
      .def(nb::self % nb::self)  // NOLINT(misc-redundant-expression)
      .def("__floordiv__", [](const Dim& a, const Dim& b) { return a / b; });

  nb::class_<Value>(module, "Node", not_public)
      .def_prop_ro("dtype", &Value::dtype)
      .def_prop_ro("shape", &Value::shape);

  module.def("call_op", &call_by_name, not_public,
             nb::sig("def call_op(name: str, /, *arguments: object, **named: object) -> Node"));
  module.def("custom", &apply_operation, not_public);

  nb::class_<Graph>(module, "Graph", not_public)
      .def(nb::init<>())
      .def("dim", [](Graph& self, const std::string& name) { return self.dim(name); })
      .def("input", &Graph::input)
      .def("output", &Graph::output)
      .def("constant", &constant)
      .def("full", [](Graph& self, DType dtype, const std::vector<Dim>& shape,
                      nb::handle value) { return self.full(dtype, shape, to_operand(value)); })
      .def("arange", &Graph::arange)
      .def("set_provenance", &Graph::set_provenance);
}

}  // namespace braze::python
