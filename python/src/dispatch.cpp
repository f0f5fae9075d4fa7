// A call of a @braze.jit function. Only the first with each signature goes back to Python.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "arrays.h"
#include "bindings.h"
#include "braze/program.h"
#include "cupy.h"

namespace braze::python {
namespace {

/// A function, traced and compiled for one signature.
struct Traced {
  Program program;
  /// Results are the same kind of array as this one of the inputs.
  std::size_t exemplar;
  /// Makes that kind from a Tensor, where the framework has no exchange table; None keeps it.
  nb::object convert;
  /// Makes what the function returns from the list of results; None if that is the only result.
  nb::object assemble;
};

/// The arguments of one call: its arrays, and the key of all that a trace depends on.
class Call {
 public:
  Call(const nb::tuple& positional, const nb::dict& named) {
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

  /// Equality would not tell 1 from 1.0 or 0.0 from -0.0, and would never find a NaN again.
  void add_constant(nb::handle value) {
    constants_.append(value.type());
    if (nb::isinstance<nb::float_>(value)) {
      constants_.append(std::bit_cast<std::int64_t>(nb::cast<double>(value)));
    } else if (PyTuple_CheckExact(value.ptr())) {
      constants_.append(nb::len(value));
      for (const nb::handle item : value) {
        add_constant(item);
      }
    } else if (protocols_of(value).is_array() || PyObject_Hash(value.ptr()) == -1) {
      PyErr_Clear();
      refuse("expected an array, or a hashable value with no array in it, but found " +
             kind_of(value));
    } else {
      constants_.append(value);
    }
  }

  std::vector<Form> forms_;
  /// The names of the named arguments, and the values of those that are not arrays.
  nb::list constants_;
  std::vector<Tensor> tensors_;
  std::vector<nb::handle> arrays_;
};

nb::object run(const Traced& traced, const Call& call) {
  const auto outputs = without_gil([&] { return traced.program.call(call.tensors()); });

  const Protocols& protocols = protocols_of(call.array(traced.exemplar));
  const auto result = [&](const Tensor& tensor) {
    if (protocols.exchange != nullptr) {
      return lend_exchanged(*protocols.exchange, tensor);
    }
    if (protocols.cupy) {
      return lend_to_cupy(tensor);  // A call makes the stream of each input wait for it.
    }
    return traced.convert.is_none() ? nb::cast(tensor) : traced.convert(tensor);
  };

  if (traced.assemble.is_none()) {
    return result(outputs.front());
  }
  nb::list results;
  for (const Tensor& output : outputs) {
    results.append(result(output));
  }
  return traced.assemble(results);
}

nb::object dispatch(const nb::dict& cache, nb::handle trace, const nb::tuple& positional,
                    const nb::dict& named) {
  const Call call(positional, named);
  const nb::object key = call.key();

  nb::object traced = cache.get(key, nb::none());
  if (traced.is_none()) {
    traced = trace(positional, named, call.tensors());
    cache[key] = traced;
  }
  return run(nb::cast<const Traced&>(traced), call);
}

}  // namespace

void bind_dispatch(nb::module_& module) {
  nb::class_<Traced>(module, "Traced")
      .def(nb::init<Program, std::size_t, nb::object, nb::object>(), "program"_a, "exemplar"_a,
           "convert"_a.none(), "assemble"_a.none());

  module.def("dispatch", &dispatch);
  module.def(
      "is_array", [](nb::handle object) { return protocols_of(object).is_array(); },
      "object"_a.none());
}

}  // namespace braze::python
