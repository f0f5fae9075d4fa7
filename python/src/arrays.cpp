#include "arrays.h"

#include <optional>
#include <string_view>
#include <unordered_map>

#include "cupy.h"
#include "ml_dtypes.h"

namespace braze::python {
namespace {

/// Only a program that makes classes as it goes meets so many.
constexpr std::size_t most_known_types = 1024;

/// `format` is in the notation of Python's struct module.
std::optional<DType> find_dtype(std::string_view format, std::size_t width) {
  const std::string_view code = format.substr(format.find_first_of("@=<") == 0 ? 1 : 0);

  const auto among = [&](std::string_view codes, std::initializer_list<DType> dtypes) {
    if (code.size() == 1 && codes.find(code) != std::string_view::npos) {
      for (const DType dtype : dtypes) {
        if (size_of(dtype) == width) {
          return std::optional(dtype);
        }
      }
    }
    return std::optional<DType>();
  };
  for (const auto& dtype : {among("efd", {f16, f32, f64}), among("bhilqn", {i8, i16, i32, i64}),
                            among("BHILQN", {u8, u16, u32, u64}), among("?", {boolean})}) {
    if (dtype) {
      return dtype;
    }
  }
  return std::nullopt;
}

DType dtype_of_format(std::string_view format, std::size_t width) {
  if (format.starts_with('>') || format.starts_with('!')) {
    refuse("it is big-endian; convert it with astype");
  }
  if (const std::optional<DType> dtype = find_dtype(format, width)) {
    return *dtype;
  }
  throw Error(ErrorKind::unsupported, "its elements (format '" + std::string(format) +
                                          "') are not of a type that Braze has");
}

/// The buffer protocol has no names for the types that ml_dtypes adds to NumPy.
std::optional<DType> added_type_of(nb::handle array) {
  const nb::str name(nb::getattr(array, "dtype", nb::none()));
  for (const AddedType& type : ml_dtypes) {
    if (name.equal(nb::str(type.name))) {
      return type.dtype;
    }
  }
  return std::nullopt;
}

/// Unlike DLPack, this gives read-only arrays from every version of NumPy, and its scalars.
std::optional<Borrowed> borrow_buffer(nb::handle array) {
  auto owner = std::make_shared<BufferView>();
  BufferView& view = *owner;

  std::optional<DType> dtype;
  if (view.open(array, PyBUF_RECORDS_RO)) {
    dtype = dtype_of_format(view->format != nullptr ? view->format : "B", view->itemsize);
  } else if (dtype = added_type_of(array); !dtype || !view.open(array, PyBUF_STRIDES)) {
    return std::nullopt;
  }

  const Extents shape(std::span(view->shape, view->ndim));
  Extents strides(std::span(view->strides, view->strides != nullptr ? view->ndim : 0));
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] % view->itemsize != 0) {
      refuse("its strides are not whole elements; pass a copy");
    }
    strides[axis] /= view->itemsize;
  }
  return Borrowed{Tensor::wrap(host(), *dtype, shape, view->buf, strides, owner),
                  view->readonly != 0};
}

/// It may be dropped without the GIL.
std::shared_ptr<const void> keep_alive(nb::handle object) {
  const auto release = [](PyObject* kept) {
    if (nb::is_alive()) {
      const nb::gil_scoped_acquire gil;
      Py_DECREF(kept);
    }
  };
  return {object.inc_ref().ptr(), release};
}

Borrowed borrow_foreign(nb::handle array, const Protocols& protocols, bool glances) {
  try {
    if (protocols.exchange != nullptr) {
      return (glances ? glance_exchanged : borrow_exchanged)(*protocols.exchange, array);
    }
    if (protocols.cupy) {
      return {wrap_cupy(array, glances ? nullptr : keep_alive(array))};
    }
    if (auto borrowed = protocols.buffer ? borrow_buffer(array) : std::nullopt) {
      return *std::move(borrowed);
    }
    if (protocols.dlpack) {
      return borrow_dlpack(array);
    }
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) {
      throw;
    }
    const std::string cause = nb::str(error.value()).c_str();
    refuse("this " + kind_of(array) + " cannot be shared: " + cause.substr(0, cause.find('\n')));
  }
  refuse("expected an array with DLPack or the buffer protocol, not " + kind_of(array));
}

bool requires_grad(nb::handle array) {
  static const nb::handle name = PyUnicode_InternFromString("requires_grad");
  return nb::getattr(array, name).is(Py_True);
}

bool is_negated(nb::handle array) {
  static const nb::handle name = PyUnicode_InternFromString("is_neg");
  return array.attr(name)().is(Py_True);
}

}  // namespace

Protocols protocols_of(nb::handle object) {
  // Guarded by the GIL. It keeps each type alive, so that no other gets the same address.
  static std::unordered_map<PyObject*, Protocols> known;

  const nb::handle type = object.type();
  if (const auto found = known.find(type.ptr()); found != known.end()) {
    return found->second;
  }
  if (known.size() >= most_known_types) {
    // Python frees them, once the table is whole again. Types of arrays stay: traces know them by
    // their addresses.
    nb::list forgotten;
    std::erase_if(known, [&](const auto& entry) {
      if (!entry.second.is_array()) {
        forgotten.append(nb::steal(entry.first));
      }
      return !entry.second.is_array();
    });
  }

  const Protocols protocols{.native = nb::isinstance<Tensor>(object),
                            .buffer = PyObject_CheckBuffer(object.ptr()) != 0,
                            .dlpack = nb::hasattr(type, "__dlpack__"),
                            .cupy = is_cupy_array(object),
                            .exchange = exchange_api_of(type),
                            .differentiable = nb::hasattr(type, "requires_grad"),
                            .negatable = nb::hasattr(type, "is_neg")};
  return known.emplace(type.inc_ref().ptr(), protocols).first->second;
}

Tensor borrow(nb::handle array, Use use, Held held) {
  const Protocols protocols = protocols_of(array);
  if (protocols.native) {
    return nb::cast<const Tensor&>(array);
  }
  if (use != Use::memory && protocols.differentiable && requires_grad(array)) {
    refuse("it requires a gradient, which would be lost; pass its detach()");
  }

  if (use != Use::memory && protocols.negatable && is_negated(array)) {
    refuse("its negation is still to be done; pass its resolve_neg()");
  }

  Borrowed borrowed = borrow_foreign(array, protocols, held == Held::yes && use != Use::output);
  if (use == Use::output && borrowed.read_only) {
    refuse("it is read-only");
  }
  return std::move(borrowed.tensor);
}

BufferView::~BufferView() {
  if (view_.obj != nullptr && nb::is_alive()) {
    const nb::gil_scoped_acquire gil;
    PyBuffer_Release(&view_);
  }
}

std::optional<DType> BufferView::dtype() const {
  return view_.format != nullptr ? find_dtype(view_.format, view_.itemsize) : std::nullopt;
}

bool BufferView::open(nb::handle object, int flags) {
  if (PyObject_GetBuffer(object.ptr(), &view_, flags) == 0) {
    return true;
  }
  PyErr_Clear();
  view_.obj = nullptr;
  return false;
}

}  // namespace braze::python
