#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "bindings.h"
#include "braze/dtype.h"
#include "braze/options.h"
#include "braze/stats.h"

namespace braze::python {
namespace {

void raise_error(const Error& error) {
  // A message may quote bytes of a foreign file.
  const nb::object message =
      nb::steal(PyUnicode_DecodeUTF8(error.what(), std::strlen(error.what()), "backslashreplace"));
  const nb::object type = nb::module_::import_("braze._error").attr("Error");
  PyErr_SetObject(type.ptr(), type(message, error.kind()).ptr());
}

void bind_error(nb::module_& module) {
  nb::enum_<ErrorKind>(module, "ErrorKind")
      .value("invalid_argument", ErrorKind::invalid_argument)
      .value("not_found", ErrorKind::not_found)
      .value("unsupported", ErrorKind::unsupported)
      .value("unavailable", ErrorKind::unavailable)
      .value("compile", ErrorKind::compile)
      .value("out_of_memory", ErrorKind::out_of_memory)
      .value("device", ErrorKind::device)
      .value("internal", ErrorKind::internal);

  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      raise_error(error);
    }
  });
}

void bind_dtype(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  dtypes.value("boolean", boolean);
  for (const DType dtype :
       {i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64, f8e4m3, f8e5m2}) {
    dtypes.value(to_string(dtype).c_str(), dtype);
  }
  dtypes.def("__str__", [](DType dtype) { return to_string(dtype); })
      .def_prop_ro("itemsize", &size_of);
}

void bind_options(nb::module_& module) {
  nb::enum_<Variants>(module, "Variants")
      .value("background", Variants::background)
      .value("wait", Variants::wait)
      .value("ahead", Variants::ahead);
  nb::enum_<Tune>(module, "Tune")
      .value("off", Tune::off)
      .value("fast", Tune::fast)
      .value("exhaustive", Tune::exhaustive);

  nb::class_<Options>(
      module, "Options",
      "The settings of the process. Each starts from its BRAZE_ environment variable.")
      .def_rw("device", &Options::device)
      .def_rw("cache_dir", &Options::cache_dir)
      .def_rw("cache_size", &Options::cache_size)
      .def_rw("variants", &Options::variants)
      .def_rw("tune", &Options::tune)
      .def_rw("workspace_limit", &Options::workspace_limit)
      .def_rw("seed", &Options::seed, nb::for_setter(nb::arg("value").none()))
      .def_rw("replay", &Options::replay, nb::for_setter(nb::arg().none()))
      .def_rw("threads", &Options::threads)
      .def_rw("log", &Options::log)
      .def_rw("dump", &Options::dump)
      .def_rw("plugins", &Options::plugins);
  module.def("options", &options, "A copy of the current settings.")
      .def("set_options", &set_options, "options"_a,
           "Replaces the settings for all that is compiled or opened from now on.");
}

void bind_stats(nb::module_& module) {
  nb::class_<Stats>(module, "Stats")
      .def_ro("compiles", &Stats::compiles, "Kernels that a compiler was run for.")
      .def_ro("cache_hits", &Stats::cache_hits, "Kernels that came from the disk cache instead.")
      .def_ro("launches", &Stats::launches)
      .def_ro("compile_waits", &Stats::compile_waits,
              "Runs of a program that had to wait for a compiler.")
      .def_ro("peak_bytes", &Stats::peak_bytes,
              "The most memory held at once for weights and other tensors.")
      .def("__repr__", [](const Stats& self) {
        return nb::
            str("Stats(compiles={}, cache_hits={}, launches={}, compile_waits={}, peak_bytes={})")
                .format(self.compiles, self.cache_hits, self.launches, self.compile_waits,
                        self.peak_bytes);
      });
  module.def("stats", &stats, "What this process has done so far, on all devices.");
}

}  // namespace
}  // namespace braze::python

NB_MODULE(_core, module) {
  using namespace braze::python;

  // Other frameworks may hold our objects until after the interpreter has ended.
  nb::set_leak_warnings(false);
  module.attr("__version__") = BRAZE_VERSION;

  braze::set_interrupt_check(raise_signals);

  bind_error(module);
  bind_dtype(module);
  bind_options(module);
  bind_stats(module);
  bind_tensor(module);
  bind_device(module);
  bind_kernel(module);
  bind_graph(module);
  bind_operation(module);
  bind_program(module);
  bind_dispatch(module);
  bind_region(module);
}
