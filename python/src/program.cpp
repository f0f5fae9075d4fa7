#include "braze/program.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "bindings.h"

namespace braze::python {
namespace {

/// Python's own numbers, alone or in nested lists, have no type but the one that the program takes.
bool is_untyped(nb::handle value) {
  PyObject* const object = value.ptr();
  return PyList_Check(object) || PyTuple_Check(object) || PyLong_Check(object) ||
         PyFloat_CheckExact(object);
}

/// `ports` keeps the program's inputs from one list of a call to the next.
Tensor typed_for(const Program& program, std::vector<Port>& ports, const std::string& name,
                 nb::handle numbers) {
  if (ports.empty()) {
    ports = program.inputs();
  }
  if (std::ranges::count(ports, name, &Port::name) == 0) {
    const Metadata metadata = program.metadata();
    ports.insert(ports.end(), metadata.overridable.begin(), metadata.overridable.end());
  }
  const auto port = std::ranges::find(ports, name, &Port::name);
  // The program itself refuses a name that it lacks.
  const Tensor like = Tensor::empty(host(), port != ports.end() ? port->dtype : f64, {0});
  return borrow(nb::module_::import_("braze._lists")
                    .attr("to_array")(numbers, name, to_numpy(like).attr("dtype")),
                Use::input);
}

/// Without a program, only arrays are taken.
Tensors borrow_all(nb::handle arrays, Use use, const Program* program = nullptr) {
  const char* role = use == Use::input ? "input" : "output";
  if (!nb::hasattr(arrays, "items")) {
    refuse(std::string(role) + "s are a mapping from names to arrays, not " + kind_of(arrays));
  }

  Tensors tensors;
  std::vector<Port> ports;
  for (const nb::handle item : arrays.attr("items")()) {
    const std::string name = nb::str(item[0]).c_str();
    if (program != nullptr && is_untyped(item[1])) {
      tensors.emplace(name, typed_for(*program, ports, name, item[1]));
      continue;
    }
    tensors.emplace(name, concerning([&] { return std::string(role) + " '" + name + "'"; },
                                     [&] { return borrow(item[1], use); }));
  }
  return tensors;
}

nb::dict run(const Program& program, nb::handle inputs, nb::handle outputs) {
  const Tensors arguments = borrow_all(inputs, Use::input, &program);
  const Tensors supplied = outputs.is_none() ? Tensors() : borrow_all(outputs, Use::output);
  const Tensors results = without_gil([&] { return program.run(arguments, supplied); });

  // Nothing but a wait orders what such a framework does next with the array that was written.
  if (!supplied.empty()) {
    for (const nb::handle item : outputs.attr("items")()) {
      if (!protocols_of(item[1]).tells_stream()) {
        const Tensor& written = results.at(nb::str(item[0]).c_str());
        without_gil([&] { written.wait(); });
      }
    }
  }

  // Callers unpack values() in the model's own order.
  nb::dict ordered;
  if (results.size() == 1) {
    ordered[results.begin()->first.c_str()] = results.begin()->second;
    return ordered;
  }
  for (const Port& port : program.outputs()) {
    ordered[port.name.c_str()] = results.at(port.name);
  }
  return ordered;
}

Tensors run_step(Decoding& request, nb::handle inputs, std::optional<std::int64_t> last) {
  const Tensors arguments = borrow_all(inputs, Use::input);
  return without_gil([&] { return request.run(arguments, last); });
}

Tensor sample(Decoding& request, nb::handle logits, float temperature, std::int64_t top_k,
              float top_p, std::uint64_t seed) {
  const Tensor given = borrow(logits, Use::input);
  return without_gil([&] { return request.sample(given, {temperature, top_k, top_p, seed}); });
}

Generation generate(Decoding& request, nb::handle inputs, std::optional<std::int64_t> max_tokens,
                    const std::vector<std::int64_t>& stop_tokens, float temperature,
                    std::int64_t top_k, float top_p, std::uint64_t seed) {
  const Tensors arguments = borrow_all(inputs, Use::input);
  GenerationOptions options{.stop_tokens = stop_tokens,
                            .sampling = {temperature, top_k, top_p, seed}};
  options.max_tokens = max_tokens.value_or(options.max_tokens);
  return without_gil([&] { return request.generate(arguments, options); });
}

std::vector<std::int64_t> next_tokens(Generation& generation) {
  std::optional<std::vector<std::int64_t>> tokens = without_gil([&] { return generation.next(); });
  if (!tokens) {
    throw nb::stop_iteration();
  }
  return *std::move(tokens);
}

Device choose_device(nb::handle device) {
  if (nb::isinstance<Device>(device)) {
    return nb::cast<Device>(device);
  }
  const bool best = device.is_none();
  const std::string name = nb::str(device).c_str();
  return without_gil([&] { return best ? Device::best() : Device::open(name); });
}

using Path = std::filesystem::path;
using Dims = std::map<std::string, std::variant<std::int64_t, std::vector<std::int64_t>>>;

LoadOptions load_options(const Dims& dims, const std::vector<Operation>& operations = {},
                         std::optional<DType> precision = std::nullopt) {
  LoadOptions options{.operations = operations, .precision = precision};
  for (const auto& [name, given] : dims) {
    const auto* size = std::get_if<std::int64_t>(&given);
    const std::vector range = size != nullptr ? std::vector{*size, *size} : std::get<1>(given);
    if (range.size() != 2 && range.size() != 3) {
      refuse("the size '" + name + "' must be a number, (min, max) or (min, max, multiple_of)");
    }
    options.dims[name] = {range[0], range[1], range.size() == 3 ? range[2] : 1};
  }
  return options;
}

Program load_model(nb::handle model, nb::handle device, const Dims& dims,
                   const std::vector<Operation>& operations, std::optional<DType> precision) {
  const LoadOptions options = load_options(dims, operations, precision);
  const Device chosen = choose_device(device);
  if (PyObject_CheckBuffer(model.ptr()) != 0) {
    const nb::bytes bytes(model);
    std::string contents(bytes.c_str(), bytes.size());
    return without_gil([&] { return load_from_memory(std::move(contents), chosen, options); });
  }

  Path path;
  if (!nb::try_cast(model, path)) {
    refuse("a model is a path or bytes, not " + kind_of(model));
  }
  return without_gil([&] { return load(path, chosen, options); });
}

/// For work without the GIL, which Ctrl-C can then stop.
Progress reporting_to(nb::handle callback) {
  return [callback](std::size_t done, std::size_t total) {
    raise_signals();
    if (!callback.is_none()) {
      const nb::gil_scoped_acquire acquired;
      callback(done, total);
    }
  };
}

BundleSummary save(const Program& program, const Path& path, nb::handle progress) {
  return without_gil([&] { return program.save(path, reporting_to(progress)); });
}

BundleSummary bundle_model(const Path& model, const std::string& target, const Path& path,
                           const Dims& dims, const std::vector<Operation>& operations,
                           std::optional<DType> precision, nb::handle progress) {
  const LoadOptions options = load_options(dims, operations, precision);
  return without_gil(
      [&] { return compile_bundle(model, target, path, options, reporting_to(progress)); });
}

/// A call that computes nothing, and so raises only what an earlier one has left.
void raise_deferred_error(const Device& device) {
  Graph graph;
  graph.output("y", graph.input("x", boolean, {0}));
  compile(graph, device)
      .call(std::vector{Tensor::empty(device, boolean, {0})}, {.fails_late = true});
}

}  // namespace

void bind_program(nb::module_& module) {
  nb::class_<Port>(module, "Port")
      .def_ro("name", &Port::name)
      .def_ro("dtype", &Port::dtype)
      .def_ro("shape", &Port::shape,
              "Each size as a number, or as an expression over the inputs' sizes.")
      .def("__repr__", [](const Port& self) {
        return nb::str("<braze.Port {}: {}[{}]>")
            .format(self.name, self.dtype, nb::str(", ").attr("join")(self.shape));
      });

  nb::class_<Metadata>(module, "Metadata", "What an ONNX file says of itself.")
      .def_ro("producer", &Metadata::producer)
      .def_ro("domain", &Metadata::domain)
      .def_ro("version", &Metadata::version)
      .def_ro("description", &Metadata::description)
      .def_ro("graph_name", &Metadata::graph_name)
      .def_ro("graph_description", &Metadata::graph_description)
      .def_ro("properties", &Metadata::properties)
      .def_ro("inputs", &Metadata::inputs, "Each size is a number, the file's name for it, or '?'.")
      .def_ro("outputs", &Metadata::outputs)
      .def_ro("overridable", &Metadata::overridable,
              "The inputs that have an initializer, and so need not be given.");

  nb::class_<BundleSummary>(module, "BundleSummary")
      .def_ro("plans", &BundleSummary::plans)
      .def_ro("binaries", &BundleSummary::binaries, "The kernels that it holds as machine code.")
      .def_ro("bytes", &BundleSummary::bytes)
      .def_ro("unplanned", &BundleSummary::unplanned,
              "The regions, or the model as one, that need a call's values and so a compiler.")
      .def("__repr__", [](const BundleSummary& self) {
        return nb::str("BundleSummary(plans={}, binaries={}, bytes={}, unplanned={})")
            .format(self.plans, self.binaries, self.bytes, self.unplanned);
      });

  nb::class_<Generation>(module, "Generation", "Iterates over lists with a token for each row.")
      .def("__iter__", [](nb::handle_t<Generation> self) { return self; })
      .def("__next__", &next_tokens);

  nb::class_<Decoding>(
      module, "Decoding",
      "One request to a decoder, whose KV cache grows in place. One thread may use it at a time.")
      .def("run", &run_step, "inputs"_a, nb::kw_only(), "last"_a = nb::none(),
           nb::sig("def run(self, inputs: collections.abc.Mapping[str, object], *, last: int | "
                   "None = None) -> dict[str, Tensor]"),
           "Program.run, without the pasts among the inputs and the presents among the outputs. "
           "With `last`, logits are computed for only so many positions at the end.")
      .def("sample", &sample, "logits"_a, nb::kw_only(), "temperature"_a = 0.0, "top_k"_a = 0,
           "top_p"_a = 1.0, "seed"_a = 0,
           "Tokens [batch, 1] on the device, from the last position. By default, the likeliest.")
      .def("generate", &generate, "inputs"_a, "max_tokens"_a = nb::none(), nb::kw_only(),
           "stop_tokens"_a = nb::tuple(), "temperature"_a = 0.0, "top_k"_a = 0, "top_p"_a = 1.0,
           "seed"_a = 0,
           "Runs the inputs as a prompt, and then each token that it chooses as `sample` does.")
      .def_prop_ro("length", &Decoding::length)
      .def("truncate", &Decoding::truncate, "length"_a, "Forgets all beyond that length.");

  nb::class_<Program>(module, "Program",
                      "A model compiled for one device and for all shapes. Any thread may run it.")
      .def("decoding", &Program::decoding, "capacity"_a, "batch"_a = 1, WithoutGil(),
           "A request with an empty KV cache, for a decoder that takes its past and gives its "
           "present.")
      .def(
          "warm_up",
          [](const Program& self, const Dims& dims) {
            const LoadOptions options = load_options(dims);
            without_gil([&] { self.warm_up(options.dims); });
          },
          "dims"_a = nb::dict(),
          "Runs on zeros throughout the ranges, so that later calls wait for no compiler.")
      .def("save", &save, "path"_a, nb::kw_only(), "progress"_a = nb::none(),
           nb::sig("def save(self, path: str | os.PathLike[str], *, progress: "
                   "collections.abc.Callable[[int, int], object] | None = None) -> BundleSummary"),
           "Writes a bundle, compiling every variant. `progress` gets those done, and their total.")
      .def("run", &run, "inputs"_a, "outputs"_a = nb::none(),
           nb::sig("def run(self, inputs: collections.abc.Mapping[str, object], outputs: "
                   "collections.abc.Mapping[str, object] | None = None) -> dict[str, Tensor]"),
           "Returns every output. `outputs` may supply dense arrays to write some of them into.")
      .def(
          "select",
          [](const Program& self, std::vector<std::string> outputs,
             std::vector<std::string> overrides) {
            return self.select({std::move(outputs), std::move(overrides)});
          },
          "outputs"_a = nb::tuple(), "overrides"_a = nb::tuple(), WithoutGil(),
          "The same model with only those outputs, or with those initializers as inputs.")
      .def_prop_rw("threads", &Program::threads, &Program::set_threads,
                   "The most that its runs use on the CPU. 0 is the process's setting.")
      .def_prop_ro("metadata", &Program::metadata)
      .def_prop_ro("inputs", &Program::inputs)
      .def_prop_ro("outputs", &Program::outputs)
      .def_prop_ro("device", &Program::device)
      .def_prop_ro("operation_count", &Program::operation_count)
      .def_prop_ro(
          "kernel_count", &Program::kernel_count, WithoutGil(),
          "The launches and library calls of the latest run, or before the first, a typical one.");

  module.def("raise_deferred_error", &raise_deferred_error, "device"_a, WithoutGil(), not_public);
  module.def(
      "compile",
      [](const Graph& graph, const Device& device, const std::optional<Options>& own) {
        return compile(graph, device, own ? *own : options());
      },
      "graph"_a, "device"_a, "options"_a = nb::none(), WithoutGil(), not_public);
  module.def(
      "load", &load_model, "model"_a, "device"_a = nb::none(), nb::kw_only(), "dims"_a = nb::dict(),
      "operations"_a = nb::tuple(), "precision"_a = nb::none(),
      nb::sig(
          "def load(model: str | os.PathLike[str] | bytes | bytearray | memoryview, device: Device "
          "| str | None = None, *, dims: collections.abc.Mapping[str, int | "
          "collections.abc.Sequence[int]] = {}, operations: collections.abc.Sequence[Operation] = "
          "(), precision: DType | None = None) -> Program"),
      "Reads an ONNX model, a bundle or graph text (\".braze\"), from a file or from its contents. "
      "`dims` gives a size its value, (min, max) or (min, max, multiple_of).");
  module.def(
      "compile_bundle", &bundle_model, "model"_a, "target"_a, "path"_a, nb::kw_only(),
      "dims"_a = nb::dict(), "operations"_a = nb::tuple(), "precision"_a = nb::none(),
      "progress"_a = nb::none(),
      nb::sig("def compile_bundle(model: str | os.PathLike[str], target: str, path: str | "
              "os.PathLike[str], *, dims: collections.abc.Mapping[str, int | "
              "collections.abc.Sequence[int]] = {}, operations: "
              "collections.abc.Sequence[Operation] = (), precision: DType | None = None, progress: "
              "collections.abc.Callable[[int, int], object] | None = None) -> BundleSummary"),
      "Writes a bundle for a target such as \"sm_90\". It needs that compiler, but no device.");
}

}  // namespace braze::python
