#include "cupy.h"

#include <optional>
#include <utility>
#include <vector>

#include "arrays.h"
#include "dlpack.h"

namespace braze::python {
namespace {

/// Looked up once, and never released.
struct Cupy {
  nb::handle ndarray = find("cupy", "ndarray");
  nb::handle current_stream = find("cupy.cuda", "get_current_stream");
  nb::handle unowned_memory = find("cupy.cuda", "UnownedMemory");
  nb::handle memory_pointer = find("cupy.cuda", "MemoryPointer");

  nb::handle data = PyUnicode_InternFromString("data");
  nb::handle ptr = PyUnicode_InternFromString("ptr");
  nb::handle device_id = PyUnicode_InternFromString("device_id");
  nb::handle shape = PyUnicode_InternFromString("shape");
  nb::handle strides = PyUnicode_InternFromString("strides");
  nb::handle dtype = PyUnicode_InternFromString("dtype");

  /// NumPy's types and ours, as they are met. Guarded by the GIL.
  std::vector<std::pair<nb::handle, DType>> dtypes;

  static nb::handle find(const char* module, const char* name) {
    return nb::getattr(nb::module_::import_(module), name).release();
  }
};

Cupy& cupy() {
  // Not a static's initialiser, whose lock another thread could wait for while it holds the GIL.
  static std::optional<Cupy> found;
  if (!found) {
    Cupy made;
    found = found.value_or(std::move(made));
  }
  return *found;
}

DType decode(nb::handle dtype) {
  for (const auto& [known, ours] : cupy().dtypes) {
    if (known.is(dtype) || known.equal(dtype)) {
      return ours;
    }
  }
  const nb::object ours = nb::module_::import_("braze._tracing").attr("to_dtype")(dtype);
  return cupy().dtypes.emplace_back(dtype.inc_ref(), nb::cast<DType>(ours)).second;
}

nb::handle encode(DType dtype) {
  for (const auto& [known, ours] : cupy().dtypes) {
    if (ours == dtype) {
      return known;
    }
  }
  const nb::object theirs = to_numpy(Tensor::empty(host(), dtype, {0})).attr("dtype");
  return cupy().dtypes.emplace_back(theirs.inc_ref(), dtype).first;
}

Extents to_extents(const nb::object& numbers, std::int64_t unit) {
  std::vector<std::int64_t> values;
  values.reserve(nb::len(numbers));
  for (const nb::handle number : nb::cast<nb::tuple>(numbers)) {
    const auto value = nb::cast<std::int64_t>(number);
    if (value % unit != 0) {
      refuse("its strides are not whole elements; pass a copy");
    }
    values.push_back(value / unit);
  }
  return values;
}

}  // namespace

bool is_cupy_array(nb::handle object) {
  const nb::object module = nb::borrow<nb::dict>(PyImport_GetModuleDict()).get("cupy", nb::none());
  return nb::hasattr(module, "ndarray") && nb::isinstance(object, module.attr("ndarray")) &&
         !nb::cast<bool>(module.attr("cuda").attr("runtime").attr("is_hip"));
}

Tensor wrap_cupy(nb::handle array, std::shared_ptr<const void> owner) {
  const Cupy& names = cupy();
  const nb::object memory = nb::getattr(array, names.data);
  const nb::object index = nb::getattr(memory, names.device_id);
  const auto handle = nb::cast<std::intptr_t>(nb::getattr(names.current_stream(index), names.ptr));
  const DType dtype = decode(nb::getattr(array, names.dtype));
  return Tensor::wrap(
      decode_stream(decode_device(kDLCUDA, nb::cast<int>(index)), handle), dtype,
      to_extents(nb::getattr(array, names.shape), 1),
      reinterpret_cast<void*>(nb::cast<std::uintptr_t>(nb::getattr(memory, names.ptr))),
      to_extents(nb::getattr(array, names.strides), static_cast<std::int64_t>(size_of(dtype))),
      std::move(owner));
}

nb::object lend_to_cupy(const Tensor& tensor) {
  const Cupy& names = cupy();
  const nb::object memory =
      names.unowned_memory(reinterpret_cast<std::uintptr_t>(tensor.data()), tensor.byte_count(),
                           nb::cast(tensor), dlpack_device(tensor).second);
  return names.ndarray(to_tuple(tensor.shape()), encode(tensor.dtype()),
                       names.memory_pointer(memory, 0));
}

}  // namespace braze::python
