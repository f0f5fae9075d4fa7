#include "braze/program.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"

namespace braze::python {
namespace {

Tensors borrow_all(nb::handle arrays, Use use) {
  const char* role = use == Use::input ? "input" : "output";
  if (!nb::hasattr(arrays, "items")) {
    refuse(std::string(role) + "s are a mapping from names to arrays, not " + kind_of(arrays));
  }

  Tensors tensors;
  for (const nb::handle item : arrays.attr("items")()) {
    const std::string name = nb::str(item[0]).c_str();
    tensors.emplace(name, concerning([&] { return std::string(role) + " '" + name + "'"; },
                                     [&] { return borrow(item[1], use); }));
  }
  return tensors;
}

nb::dict run(const Program& program, nb::handle inputs, nb::handle outputs) {
  const Tensors arguments = borrow_all(inputs, Use::input);
  const Tensors supplied = outputs.is_none() ? Tensors() : borrow_all(outputs, Use::output);
  const Tensors results = without_gil([&] { return program.run(arguments, supplied); });

  // Callers unpack values() in the model's own order.
  nb::dict ordered;
  for (const Port& port : program.outputs()) {
    ordered[port.name.c_str()] = results.at(port.name);
  }
  return ordered;
}

Device choose_device(nb::handle device) {
  if (nb::isinstance<Device>(device)) {
    return nb::cast<Device>(device);
  }
  const bool best = device.is_none();
  const std::string name = nb::str(device).c_str();
  return without_gil([&] { return best ? Device::best() : Device::open(name); });
}

}  // namespace

void bind_program(nb::module_& module) {
  nb::class_<Port>(module, "Port")
      .def_ro("name", &Port::name)
      .def_ro("dtype", &Port::dtype)
      .def_ro("shape", &Port::shape)
      .def("__repr__", [](const Port& self) {
        return nb::str("<braze.Port {}: {}[{}]>")
            .format(self.name, self.dtype, nb::str(", ").attr("join")(self.shape));
      });

  nb::class_<Program>(module, "Program")
      .def("run", &run, "inputs"_a, "outputs"_a = nb::none())
      .def_prop_ro("inputs", &Program::inputs)
      .def_prop_ro("outputs", &Program::outputs)
      .def_prop_ro("device", &Program::device)
      .def_prop_ro("operation_count", &Program::operation_count)
      .def_prop_ro("kernel_count", &Program::kernel_count, WithoutGil());

  module.def("compile", &compile, "graph"_a, "device"_a, WithoutGil());
  module.def(
      "load",
      [](const std::filesystem::path& path, nb::handle device) {
        const Device chosen = choose_device(device);
        return without_gil([&] { return load(path, chosen); });
      },
      "path"_a, "device"_a = nb::none());
}

}  // namespace braze::python
