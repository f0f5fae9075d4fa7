// The parts of braze._core. Each file binds the public header of the same name. After a change,
// scripts/generate_stub.py renews braze/_core.pyi; nb::sig gives types that C++ does not tell.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <utility>

#include "braze/error.h"

namespace braze::python {

namespace nb = nanobind;
using namespace nb::literals;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// The CPU follows OpenMP's number of threads, which PyTorch sets in a new thread only once it is
/// asked there.
inline void adopt_thread_count() {
  thread_local bool is_adopted = false;
  if (!std::exchange(is_adopted, true)) {
    const nb::object torch = nb::steal(PyImport_GetModule(nb::str("torch").ptr()));
    if (torch.is_valid() && nb::hasattr(torch, "get_num_threads")) {
      torch.attr("get_num_threads")();
    }
  }
}

template <typename Work>
auto without_gil(Work work) {
  adopt_thread_count();
  const nb::gil_scoped_release released;
  return work();
}

/// Runs Python's signal handlers, and throws what they raise, such as a KeyboardInterrupt.
/// Only the main thread sees a signal.
inline void raise_signals() {
  if (nb::is_alive()) {
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) {
      throw nb::python_error();
    }
  }
}

/// The documentation of what only serves @braze.jit and torch.compile.
inline constexpr const char* not_public = "Not public.";

[[noreturn]] inline void refuse(const std::string& message) {
  throw Error(ErrorKind::invalid_argument, message);
}

inline std::string kind_of(nb::handle object) {
  return nb::inst_name(object).c_str();
}

/// Runs `work`, and starts the message of any Error with `subject()`.
template <typename Subject, typename Work>
auto concerning(Subject subject, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    throw Error(error.kind(), subject() + ": " + error.what());
  }
}

void bind_tensor(nb::module_& module);
void bind_device(nb::module_& module);
void bind_kernel(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_operation(nb::module_& module);
void bind_program(nb::module_& module);
void bind_dispatch(nb::module_& module);
void bind_region(nb::module_& module);

}  // namespace braze::python
