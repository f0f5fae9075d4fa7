// The keyword arguments of all that takes a kernel's source.
#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "bindings.h"
#include "braze/device.h"

namespace braze::python {

using Defines = std::map<std::string, nb::object>;
using Headers = std::map<std::string, std::string>;
using Folders = std::vector<std::filesystem::path>;
using Flags = std::vector<std::string>;

inline CompileOptions compile_options(const Defines& defines, const Headers& headers,
                                      const Folders& include_dirs, const Flags& flags) {
  CompileOptions options{.headers = headers,
                         .include_dirs = {include_dirs.begin(), include_dirs.end()},
                         .flags = flags};
  for (const auto& [macro, value] : defines) {
    // The preprocessor would take "True" for an unknown name, which is 0.
    const nb::object shown =
        nb::isinstance<nb::bool_>(value) ? nb::int_(value.is(Py_True) ? 1 : 0) : value;
    options.defines[macro] = nb::str(shown).c_str();
  }
  return options;
}

}  // namespace braze::python
