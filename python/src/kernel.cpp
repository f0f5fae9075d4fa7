#include "braze/kernel.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <optional>

#include "arrays.h"
#include "bindings.h"
#include "braze/tune.h"

/// One extent, or a sequence of up to three.
template <>
struct nanobind::detail::type_caster<braze::Dim3> {
  NB_TYPE_CASTER(braze::Dim3,
                 io_name("int | collections.abc.Sequence[int]", "tuple[int, int, int]"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (try_cast(source, value.x)) {
      return true;
    }
    std::vector<std::int64_t> extents;
    if (!try_cast(source, extents) || extents.empty() || extents.size() > 3) {
      return false;
    }
    extents.resize(3, 1);
    value = {extents[0], extents[1], extents[2]};
    return true;
  }

  static handle from_cpp(braze::Dim3 extents, rv_policy /*policy*/, cleanup_list* /*cleanup*/) {
    return make_tuple(extents.x, extents.y, extents.z).release();
  }
};

namespace braze::python {
namespace {

/// Keeps what one Argument refers to.
class HeldArgument {
 public:
  Argument hold(nb::handle object) {
    const Protocols protocols = protocols_of(object);
    if (protocols.native) {
      return *nb::inst_ptr<Tensor>(object);
    }
    if (protocols.dlpack) {
      return tensor_.emplace(borrow(object, Use::memory, Held::yes));
    }
    if (nb::isinstance<MappedTensor>(object)) {
      return *nb::inst_ptr<MappedTensor>(object);
    }
    // NumPy's scalars and records, ctypes' values and structures, bytes.
    if (protocols.buffer &&
        (bytes_.open(object, PyBUF_ND | PyBUF_FORMAT) || bytes_.open(object, PyBUF_SIMPLE))) {
      const std::optional<DType> type = bytes_->ndim == 0 ? bytes_.dtype() : std::nullopt;
      return type ? Argument(*type, bytes_->buf) : Argument(bytes_->buf, bytes_->len);
    }
    if (object.is_none()) {
      static constexpr const void* null_pointer = nullptr;
      return null_pointer;
    }
    refuse("expected an array, or a value of a fixed size such as numpy.int32(1), not " +
           kind_of(object));
  }

 private:
  std::optional<Tensor> tensor_;
  BufferView bytes_;
};

std::vector<Argument> hold_all(const Kernel& kernel, const nb::args& objects,
                               std::vector<HeldArgument>& held) {
  std::vector<Argument> arguments;
  arguments.reserve(held.size());
  for (std::size_t index = 0; index < held.size(); ++index) {
    arguments.push_back(
        concerning([&] { return "argument " + std::to_string(index + 1) + " of " + kernel.name(); },
                   [&] { return held[index].hold(objects[index]); }));
  }
  return arguments;
}

void launch(const Kernel& kernel, const Launch& how, const nb::args& objects) {
  std::vector<HeldArgument> held(objects.size());
  const std::vector<Argument> arguments = hold_all(kernel, objects, held);
  without_gil([&] { kernel.launch_with(how, arguments); });
}

Tuned tune_kernel(const Kernel& kernel,
                  const std::variant<Launch, std::function<Launch(Parameters)>>& how,
                  const nb::args& objects,
                  const std::optional<std::map<std::string, std::vector<std::int64_t>>>& parameters,
                  Tune mode, std::optional<double> tolerance,
                  const std::function<void(Trial)>& progress) {
  std::vector<HeldArgument> held(objects.size());
  const std::vector<Argument> arguments = hold_all(kernel, objects, held);
  TuneOptions options{.mode = mode, .tolerance = tolerance, .progress = progress};
  if (parameters) {
    options.parameters = *parameters;
  }
  return without_gil([&] {
    return std::visit([&](const auto& given) { return tune(kernel, given, arguments, options); },
                      how);
  });
}

void map_tensor(MappedTensor* self, nb::handle array, std::vector<int> box, int swizzle,
                std::vector<int> steps, std::vector<int> lower_corner,
                std::vector<int> upper_corner) {
  new (self) MappedTensor(borrow(array, Use::memory, Held::no),
                          {std::move(box), swizzle, std::move(steps), std::move(lower_corner),
                           std::move(upper_corner)});
}

void bind_tuning(nb::module_& module) {
  nb::class_<Trial>(module, "Trial")
      .def_ro("parameters", &Trial::parameters)
      .def_ro("block", &Trial::block)
      .def_ro("seconds", &Trial::seconds)
      .def_ro("problem", &Trial::problem, "Why it was dropped; empty if it was not.");

  nb::class_<Tuned>(module, "Tuned", "The winner: call kernel.launch(launch, ...).")
      .def_ro("kernel", &Tuned::kernel)
      .def_ro("launch", &Tuned::launch)
      .def_ro("parameters", &Tuned::parameters)
      .def_ro("seconds", &Tuned::seconds)
      .def_ro("trials", &Tuned::trials);
}

void bind_launch(nb::module_& module) {
  nb::class_<Launch>(module, "Launch", "How to launch a kernel. Each method gives a changed copy.")
      .def("block", &Launch::block, "threads"_a)
      .def("per_thread", &Launch::per_thread, "elements"_a)
      .def("cluster", &Launch::cluster, "blocks"_a)
      .def("shared_bytes", &Launch::shared_bytes, "bytes"_a)
      .def("on", &Launch::on, "stream"_a);

  module
      .def("elements", &elements, "x"_a, "y"_a = 1, "z"_a = 1,
           "A thread for every element, rounded up to whole blocks.")
      .def("grid_stride", &grid_stride, "x"_a, "y"_a = 1, "z"_a = 1,
           "No more blocks than the device holds at once: the kernel must loop.")
      .def("grid", &grid, "blocks"_a, "threads"_a, "Exactly these blocks of these threads.");

  nb::class_<Configuration>(module, "Configuration")
      .def_ro("grid", &Configuration::grid)
      .def_ro("block", &Configuration::block)
      .def_ro("occupancy", &Configuration::occupancy);
}

}  // namespace

void bind_kernel(nb::module_& module) {
  bind_launch(module);
  bind_tuning(module);

  nb::class_<Resources>(
      module, "Resources",
      "What a kernel takes of the device. A number that the driver does not tell is 0.")
      .def_ro("registers", &Resources::registers)
      .def_ro("local_bytes", &Resources::local_bytes)
      .def_ro("shared_bytes", &Resources::shared_bytes)
      .def_ro("max_block_threads", &Resources::max_block_threads);

  nb::class_<MappedTensor>(module, "MappedTensor",
                           "An array that a kernel takes as a CUtensorMap, from sm_90 on. Lists "
                           "follow its axes, outermost first.")
      .def("__init__", &map_tensor, "array"_a, "box"_a, nb::kw_only(), "swizzle"_a = 0,
           "steps"_a = nb::tuple(), "lower_corner"_a = nb::tuple(), "upper_corner"_a = nb::tuple())
      .def_prop_ro("tensor", &MappedTensor::tensor);

  nb::class_<Kernel>(module, "Kernel")
      .def("launch", &launch,
           nb::sig("def launch(self, how: Launch, /, *arguments: object) -> None"),
           "Queues the kernel. An array is passed as a pointer, and a NumPy scalar by value.")
      .def("tune", &tune_kernel, "how"_a, "arguments"_a, "parameters"_a = nb::none(),
           "mode"_a = Tune::fast, "tolerance"_a = nb::none(), "progress"_a = nb::none(),
           nb::sig("def tune(self, how: Launch | collections.abc.Callable[[dict[str, int]], "
                   "Launch], *arguments: object, parameters: collections.abc.Mapping[str, "
                   "collections.abc.Sequence[int]] | None = None, mode: Tune = ..., "
                   "tolerance: float | None = None, progress: collections.abc.Callable[[Trial], "
                   "object] | None = None) -> Tuned"),
           "Finds the fastest block and values of macros, on copies of the arrays.")
      .def("configuration", &Kernel::configuration, "how"_a)
      .def_prop_ro("name", &Kernel::name)
      .def_prop_ro("device", &Kernel::device)
      .def_prop_ro("resources", &Kernel::resources)
      .def_prop_ro("log", &Kernel::log, "The compiler's warnings.");

  nb::class_<KernelPool>(module, "KernelPool",
                         "One device's kernels by name, shared by the whole process.")
      .def("add", &KernelPool::add, "name"_a, "kernel"_a)
      .def("get", &KernelPool::get, "name"_a)
      .def("remove", &KernelPool::remove, "name"_a)
      .def("names", &KernelPool::names)
      .def("__contains__", &KernelPool::contains, "name"_a);
}

}  // namespace braze::python
