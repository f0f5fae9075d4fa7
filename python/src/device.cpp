#include "braze/device.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "braze/kernel.h"
#include "compile_options.h"

namespace braze::python {
namespace {

using Path = std::filesystem::path;

constexpr const char* equality = "def __eq__(self, other: object, /) -> bool";

std::uintptr_t handle_of(const Stream& stream) {
  return reinterpret_cast<std::uintptr_t>(stream.native_handle());
}

void bind_streams(nb::module_& module) {
  nb::class_<Event>(module, "Event")
      .def("wait", &Event::wait, WithoutGil())
      .def("seconds_since", &Event::seconds_since, "start"_a, WithoutGil(),
           "The device's time from an earlier event to this one. Waits for both.");

  nb::class_<Stream>(module, "Stream", "A queue of work on one device, done in order.")
      .def_prop_ro("device", &Stream::device)
      .def_prop_ro("handle", &handle_of, "The vendor's name for it, such as a CUstream.")
      .def("record", &Stream::record)
      .def("wait", &Stream::wait, "event"_a, WithoutGil(),
           "Holds this stream's later work back until the event has happened.")
      .def("synchronize", &Stream::synchronize, WithoutGil())
      .def("__eq__", &Stream::operator==, nb::is_operator(), nb::sig(equality))
      .def("__hash__", &handle_of);
}

void bind_backends(nb::module_& module) {
  nb::class_<Backend> backend(module, "Backend",
                              "Whether one kind of device can be used here, and why.");
  nb::class_<Backend::Library>(backend, "Library")
      .def_ro("name", &Backend::Library::name)
      .def_ro("found", &Backend::Library::found)
      .def_ro("detail", &Backend::Library::detail);
  backend.def_ro("name", &Backend::name)
      .def_ro("devices", &Backend::devices)
      .def_ro("problem", &Backend::problem)
      .def_ro("libraries", &Backend::libraries);

  module.def("devices", &devices, WithoutGil(), "Every device that can be opened, the CPU first.")
      .def("backends", &backends, WithoutGil());
  module.def(
      "load_plugin", [](const std::filesystem::path& path) { return load_plugin(path); }, "path"_a,
      WithoutGil(), "Adds the devices of a plug-in, and returns the name of their back end.");
}

Stream stream_on(const Device& device, const std::optional<Stream>& stream) {
  if (stream && stream->device() != device) {
    refuse("the stream is of " + stream->device().name() + ", not of " + device.name());
  }
  return stream ? *stream : device.default_stream();
}

Tensor copy_array(const Device& device, nb::handle array, const std::optional<Stream>& stream) {
  const Tensor source = borrow(array, Use::memory);
  return without_gil([&] { return source.copy_to(stream_on(device, stream)); });
}

template <auto make>
Tensor make_tensor(const Device& device, const std::vector<std::int64_t>& shape, DType dtype,
                   const std::optional<Stream>& stream) {
  return make(stream_on(device, stream), dtype, shape);
}

/// Device::compile from a string, or Device::compile_file from a path.
template <typename Source, auto compile>
void def_compile(nb::class_<Device>& device, const char* name, const char* source_name,
                 const char* documentation) {
  device.def(
      name,
      [](const Device& self, const Source& source, const std::string& entry, const Defines& defines,
         const Headers& headers, const Folders& include_dirs, const Flags& flags) {
        const CompileOptions options = compile_options(defines, headers, include_dirs, flags);
        return without_gil([&] { return (self.*compile)(source, entry, options); });
      },
      nb::arg(source_name), "entry"_a, nb::kw_only(), "defines"_a = nb::dict(),
      "headers"_a = nb::dict(), "include_dirs"_a = nb::tuple(), "flags"_a = nb::tuple(),
      documentation);
}

Kernel load_binary(const Device& device, const nb::bytes& binary, const std::string& symbol) {
  const std::string bytes(binary.c_str(), binary.size());
  return without_gil([&] { return device.load_binary(bytes, symbol); });
}

}  // namespace

void bind_device(nb::module_& module) {
  nb::class_<Device> device(module, "Device");
  bind_streams(module);
  bind_backends(module);

  device
      .def(
          "__init__",
          [](Device* self, const std::string& name) { new (self) Device(Device::open(name)); },
          "name"_a, WithoutGil(),
          "Opens \"cpu\", \"cuda:0\" or \"opencl:0\". One name always gives the same device.")
      .def_static(
          "best", &Device::best, WithoutGil(),
          "The device that BRAZE_DEVICE names; or else the first CUDA or HIP one; or the CPU.")
      .def_prop_ro("name", &Device::name)
      .def_prop_ro("description", &Device::description)
      .def_prop_ro("architecture", &Device::architecture)
      .def("__str__", &Device::name)
      .def("__repr__", [](const Device& self) { return "braze.Device('" + self.name() + "')"; })
      .def("__eq__", &Device::operator==, nb::is_operator(), nb::sig(equality))
      .def("__hash__", [](const Device& self) { return nb::hash(nb::cast(self.name())); });

  device.def_prop_ro("default_stream", &Device::default_stream)
      .def("create_stream", &Device::create_stream)
      .def(
          "wrap_stream",
          [](const Device& self, std::uintptr_t handle) {
            return self.wrap_stream(reinterpret_cast<void*>(handle));
          },
          "handle"_a, "The caller's own stream, which must outlive all that uses it.");

  device
      .def("tensor", &copy_array, "array"_a, nb::kw_only(), "stream"_a = nb::none(),
           "A dense copy on this device of anything with DLPack or the buffer protocol.")
      .def("empty", &make_tensor<Tensor::empty>, "shape"_a, "dtype"_a, nb::kw_only(),
           "stream"_a = nb::none(), WithoutGil())
      .def("zeros", &make_tensor<Tensor::zeros>, "shape"_a, "dtype"_a, nb::kw_only(),
           "stream"_a = nb::none(), WithoutGil())
      .def(
          "wrap",
          [](const Device& self, std::uintptr_t address, const std::vector<std::int64_t>& shape,
             DType dtype) {
            return Tensor::wrap(self, dtype, shape, reinterpret_cast<void*>(address));
          },
          "address"_a, "shape"_a, "dtype"_a,
          "The caller's own dense memory on this device, which must outlive all that uses it.")
      .def("trim", &Device::trim, WithoutGil(),
           "Gives back the device memory that is being kept for reuse.");

  def_compile<std::string, &Device::compile>(
      device, "compile", "source",
      "Compiles source in the device's own language, or finds it in the cache.");
  def_compile<Path, &Device::compile_file>(device, "compile_file", "path",
                                           "The same as compile, for a file.");
  device
      .def("load_binary", &load_binary, "binary"_a, "symbol"_a,
           "Loads what another compiler made: on CUDA, PTX, a cubin or a fatbin.")
      .def_prop_ro("kernels", &Device::kernels);
}

}  // namespace braze::python
