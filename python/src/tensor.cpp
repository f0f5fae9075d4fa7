#include "braze/tensor.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "bindings.h"
#include "dlpack.h"
#include "ml_dtypes.h"

namespace braze::python {
namespace {

nb::object import_type(const AddedType& type) {
  try {
    return nb::module_::import_("ml_dtypes").attr(type.name);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ImportError)) {
      throw;
    }
    throw Error(ErrorKind::unavailable,
                "NumPy has no " + to_string(type.dtype) + " without the package ml_dtypes");
  }
}

nb::object to_array(const Tensor& tensor, nb::handle dtype, nb::handle copy) {
  if (copy.is(Py_False) && tensor.device() != host()) {
    refuse("a tensor on " + tensor.device().name() + " needs a copy to be a NumPy array");
  }
  const char* convert = copy.is(Py_True) ? "array" : "asarray";
  return nb::module_::import_("numpy").attr(convert)(to_numpy(tensor), dtype);
}

/// The device's name, and all of a dense copy.
using Pickled = std::tuple<std::string, DType, std::vector<std::int64_t>, nb::bytes>;

Pickled pickle(const Tensor& tensor) {
  std::string bytes(tensor.byte_count(), 0);
  without_gil([&] { tensor.read(bytes.data()); });
  return {tensor.device().name(),
          tensor.dtype(),
          {tensor.shape().begin(), tensor.shape().end()},
          nb::bytes(bytes.data(), bytes.size())};
}

void unpickle(Tensor* place, const Pickled& state) {
  const auto& [device, dtype, shape, bytes] = state;
  Tensor tensor = Tensor::empty(Device::open(device), dtype, Extents(shape));
  if (tensor.byte_count() != bytes.size()) {
    refuse("the pickled tensor's bytes do not fill its shape");
  }
  tensor.write(bytes.data());
  new (place) Tensor(std::move(tensor));
}

}  // namespace

nb::tuple to_tuple(const Extents& extents) {
  return nb::tuple(nb::cast(std::vector(extents.begin(), extents.end())));
}

nb::object to_numpy(const Tensor& tensor) {
  const Tensor local = without_gil([&] {
    tensor.wait();
    return tensor.device() == host() ? tensor : tensor.copy_to(host());
  });

  const auto* added = std::ranges::find(ml_dtypes, local.dtype(), &AddedType::dtype);
  const DType bits = size_of(local.dtype()) == 1 ? u8 : u16;
  const DLDataType type = encode_dtype(added != ml_dtypes.end() ? bits : local.dtype());
  const std::vector<std::size_t> shape(local.shape().begin(), local.shape().end());
  nb::object array =
      nb::ndarray<nb::numpy>(local.data(), shape.size(), shape.data(), nb::cast(local),
                             local.strides().data(), {type.code, type.bits, type.lanes})
          .cast();
  return added != ml_dtypes.end() ? array.attr("view")(import_type(*added)) : array;
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor",
                     "An array on a device. Other frameworks take it with their from_dlpack.")
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro(
          "shape", [](const Tensor& self) { return to_tuple(self.shape()); },
          nb::sig("def shape(self, /) -> tuple[int, ...]"))
      .def_prop_ro("device", &Tensor::device)
      .def_prop_ro("stream", &Tensor::stream)
      .def_prop_ro(
          "address",
          [](const Tensor& self) { return reinterpret_cast<std::uintptr_t>(self.data()); },
          "Of the first element on the device; 0 where buffers have none, as in OpenCL.")
      .def("wait", &Tensor::wait, WithoutGil(),
           "Returns when the work that writes it is done, and raises if that failed.")
      .def("numpy", &to_numpy, nb::sig("def numpy(self) -> NDArray[typing.Any]"),
           "Waits, then gives the same memory if it is the CPU's, or else a copy.")
      .def("__array__", &to_array, "dtype"_a = nb::none(), "copy"_a = nb::none(),
           nb::sig("def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) "
                   "-> NDArray[typing.Any]"))
      .def("__getstate__", &pickle)
      .def("__setstate__", &unpickle)
      .def("__dlpack_device__", &dlpack_device)
      .def("__dlpack__", &to_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none(),
           nb::sig("def __dlpack__(self, *, stream: int | None = None, max_version: tuple[int, "
                   "int] | None = None, dl_device: tuple[int, int] | None = None, copy: bool | "
                   "None = None) -> typing.Any"))
      .def("__repr__", [](const Tensor& self) {
        return "<braze.Tensor " + to_string(self.dtype()) + to_string(self.shape()) + " on " +
               self.device().name() + ">";
      });
}

}  // namespace braze::python
