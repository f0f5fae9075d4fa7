// A call of a @braze.jit function. Only the first with each signature goes back to Python.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <ranges>

#include "arrays.h"
#include "bindings.h"
#include "braze/program.h"
#include "cupy.h"

namespace braze::python {
namespace {

/// Reads a braze._jit.Trace. That is a tuple, so that Python can collect the cycles that pass
/// through what it watches.
class Trace {
 public:
  explicit Trace(nb::handle fields) : fields_(fields) {}

  const Program& program() const { return nb::cast<const Program&>(field(0)); }
  std::size_t exemplar() const { return nb::cast<std::size_t>(field(1)); }
  nb::handle convert() const { return field(2); }
  nb::handle assemble() const { return field(3); }
  nb::handle fixed_floats() const { return field(4); }
  nb::handle guards() const { return field(5); }
  nb::handle hidden_inputs() const { return field(6); }

 private:
  nb::handle field(Py_ssize_t index) const { return PyTuple_GetItem(fields_.ptr(), index); }

  nb::handle fields_;
};

/// Unlike iterating over the tuple, this allocates nothing with the stable ABI.
auto items_of(nb::handle tuple) {
  return std::views::iota(Py_ssize_t{0}, Py_SIZE(tuple.ptr())) |
         std::views::transform(
             [tuple](Py_ssize_t index) { return nb::handle(PyTuple_GetItem(tuple.ptr(), index)); });
}

bool is_method(nb::handle value) {
  static const nb::handle method =
      nb::object(nb::module_::import_("types").attr("MethodType")).release();
  return value.type().is(method);
}

bool is_compared_by_identity(nb::handle value) {
  return PyType_GetSlot(Py_TYPE(value.ptr()), Py_tp_richcompare) ==
         PyType_GetSlot(&PyBaseObject_Type, Py_tp_richcompare);
}

/// Whether equal values of the value's type cannot be told apart, and never change.
bool is_plain(nb::handle value) {
  return PyLong_CheckExact(value.ptr()) || PyUnicode_CheckExact(value.ptr()) || value.is_none() ||
         PyBool_Check(value.ptr());
}

/// Equality would not tell 1 from 1.0 or 0.0 from -0.0, and would never find a NaN again.
bool is_same(nb::handle a, nb::handle b) {
  if (a.is(b)) {
    return true;
  }
  if (!a.type().is(b.type())) {
    return false;
  }
  if (PyFloat_CheckExact(a.ptr())) {
    return std::bit_cast<std::uint64_t>(PyFloat_AsDouble(a.ptr())) ==
           std::bit_cast<std::uint64_t>(PyFloat_AsDouble(b.ptr()));
  }
  if (PyTuple_CheckExact(a.ptr())) {
    return std::ranges::equal(items_of(a), items_of(b), is_same);
  }
  return (is_plain(a) || is_method(a)) && a.equal(b);
}

/// A guard is a function that reads something, and what it gave when the trace was made.
bool guards_hold(nb::handle guards) {
  return std::ranges::all_of(items_of(guards), [](nb::handle guard) {
    return is_same(items_of(guard)[0](), items_of(guard)[1]);
  });
}

/// Changes with the array's elements.
std::uint64_t digest(nb::handle array) {
  const Tensor tensor = borrow(array, Use::memory, Held::yes);
  const nb::gil_scoped_release released;
  const Tensor dense =
      tensor.device() == host() && tensor.is_dense() ? tensor : tensor.copy_to(host());
  const std::uint64_t form =
      XXH3_64bits_withSeed(dense.shape().data(), dense.shape().size() * sizeof(std::int64_t),
                           static_cast<std::uint64_t>(dense.dtype()));
  return XXH3_64bits_withSeed(dense.data(), dense.byte_count(), form);
}

/// The arguments of one call: its arrays, its floats, and a key made of all else.
class Call {
 public:
  Call(const nb::tuple& positional, const nb::dict& named, nb::handle strict_key)
      : strict_key_(strict_key) {
    tensors_.reserve(positional.size() + named.size());
    arrays_.reserve(tensors_.capacity());
    forms_.reserve(tensors_.capacity());
    for (std::size_t index = 0; index < positional.size(); ++index) {
      concerning([&] { return "argument " + std::to_string(index + 1); },
                 [&] { add(positional[index]); });
    }
    for (const auto& item : named) {
      constants_.append(item.first);
      concerning([&] { return "argument '" + nb::cast<std::string>(item.first) + "'"; },
                 [&] { add(item.second); });
    }
  }

  nb::object key() const {
    nb::bytes forms(forms_.data(), forms_.size() * sizeof(Form));
    return constants_.empty() ? nb::object(std::move(forms))
                              : nb::make_tuple(forms, nb::tuple(constants_));
  }
  const std::vector<Tensor>& tensors() const { return tensors_; }
  nb::handle array(std::size_t index) const { return arrays_[index]; }
  /// In order, those in tuples included.
  const nb::list& floats() const { return floats_; }

  /// Whether the trace serves this call. If so, the tensors are now its program's inputs.
  bool bind(const Trace& trace) {
    const auto fixed = items_of(trace.fixed_floats());
    for (std::size_t index = 0; index < fixed.size(); ++index) {
      if (!fixed[index].is_none() && !is_same(fixed[index], floats_[index])) {
        return false;
      }
    }
    return guards_hold(trace.guards()) && add_hidden_inputs(trace);
  }

  bool add_hidden_inputs(const Trace& trace) {
    if (trace.hidden_inputs().is_none()) {
      return true;
    }
    const nb::object inputs = trace.hidden_inputs()(floats_);
    if (inputs.is_none()) {
      return false;
    }

    const Stream stream = tensors_[trace.exemplar()].stream();
    for (const nb::handle input : inputs) {
      // A size reaches a kernel by value, with no copy to the device.
      tensors_.push_back(PyLong_CheckExact(input.ptr())
                             ? Tensor::empty(stream, u8, {0, nb::cast<std::int64_t>(input)})
                             : borrow(input, Use::input, Held::yes));
    }
    return true;
  }

 private:
  /// Arrays' types and devices' names last as long as the process, so addresses stand for them.
  struct Form {
    const void* type = nullptr;
    const void* device = nullptr;
    std::size_t rank_and_dtype = 0;
  };

  void add(nb::handle argument) {
    if (!protocols_of(argument).is_array()) {
      forms_.emplace_back();
      add_constant(argument);
      return;
    }
    const Tensor& tensor = tensors_.emplace_back(borrow(argument, Use::input, Held::yes));
    arrays_.push_back(argument);
    forms_.push_back({argument.type().ptr(), &tensor.device().name(),
                      tensor.shape().size() << 8 | static_cast<std::size_t>(tensor.dtype())});
  }

  void add_constant(nb::handle value) {
    constants_.append(value.type());
    if (PyFloat_CheckExact(value.ptr())) {
      floats_.append(value);
    } else if (is_plain(value)) {
      constants_.append(value);
    } else if (PyTuple_CheckExact(value.ptr())) {
      constants_.append(nb::len(value));
      for (const nb::handle item : value) {
        add_constant(item);
      }
    } else if ((protocols_of(value).is_array() && !PyFloat_Check(value.ptr())) ||
               PyObject_Hash(value.ptr()) == -1) {
      PyErr_Clear();
      refuse("expected an array, or a hashable value with no array in it, but found " +
             kind_of(value));
    } else if (is_compared_by_identity(value)) {
      constants_.append(value);
    } else {
      constants_.append(strict_key_(value));
    }
  }

  nb::handle strict_key_;
  std::vector<Form> forms_;
  /// The names of the named arguments, and the values of those that are not arrays or floats.
  nb::list constants_;
  nb::list floats_;
  std::vector<Tensor> tensors_;
  std::vector<nb::handle> arrays_;
};

nb::object run(const Trace& trace, const Call& call) {
  const Program& program = trace.program();
  const Protocols protocols = protocols_of(call.array(trace.exemplar()));
  // Another framework's array cannot carry a deferred error.
  const CallOptions options{.fails_late = !protocols.native};
  const auto outputs = without_gil([&] { return program.call(call.tensors(), options); });

  const auto result = [&](const Tensor& tensor) {
    if (protocols.exchange != nullptr) {
      return lend_exchanged(*protocols.exchange, tensor);
    }
    if (protocols.cupy) {
      return lend_to_cupy(tensor);  // A call makes the stream of each input wait for it.
    }
    return trace.convert().is_none() ? nb::cast(tensor) : trace.convert()(tensor);
  };

  if (trace.assemble().is_none()) {
    return result(outputs.front());
  }
  nb::list results;
  for (const Tensor& output : outputs) {
    results.append(result(output));
  }
  return trace.assemble()(results);
}

nb::object dispatch(const nb::dict& cache, nb::handle make_trace, nb::handle strict_key,
                    const nb::tuple& positional, const nb::dict& named) {
  Call call(positional, named, strict_key);
  const nb::object key = call.key();

  if (const nb::object traces = cache.get(key, nb::none()); !traces.is_none()) {
    for (const nb::handle fields : items_of(traces)) {
      if (const Trace trace(fields); call.bind(trace)) {
        return run(trace, call);
      }
    }
  }

  const nb::object fields = make_trace(key, positional, named, call.tensors(), call.floats());
  const Trace trace(fields);
  if (!call.add_hidden_inputs(trace)) {
    throw Error(ErrorKind::internal, "a trace does not serve the call that it was made for");
  }
  return run(trace, call);
}

}  // namespace

void bind_dispatch(nb::module_& module) {
  module.def("dispatch", &dispatch,
             nb::sig("def dispatch(cache: object, make_trace: object, strict_key: object, "
                     "positional: object, named: object, /) -> typing.Any"),
             not_public);
  module.def(
      "guards_hold", [](const nb::tuple& guards) { return guards_hold(guards); }, not_public);
  module.def("is_same", &is_same, "a"_a.none(), "b"_a.none(), not_public);
  module.def("digest", &digest, not_public);
  module.def("borrow", [](nb::handle array) { return borrow(array, Use::memory); }, not_public);
  module.def(
      "is_array", [](nb::handle object) { return protocols_of(object).is_array(); },
      "object"_a.none(), not_public);
}

}  // namespace braze::python
