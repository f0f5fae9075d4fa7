# Names all the missing system packages at once. pip shows a failed build's output from its start,
# and installs none of them, so this runs before CMake looks for a compiler.

set(missing "")

# CXX may have options, and pip's build sets it to the compiler of Python itself, present or not.
string(REGEX MATCH "[^ ]+" named "${CMAKE_CXX_COMPILER} $ENV{CXX} c++")
find_program(compiler_file NAMES ${named} c++ NO_CACHE)
if(NOT compiler_file)
  list(APPEND missing g++)
endif()

function(braze_require_header package header)
  find_path(folder ${header} NO_CACHE
    HINTS ${Python_INCLUDE_DIR}
    PATHS /usr/local/include /usr/include ENV CPATH ENV CPLUS_INCLUDE_PATH ENV CONDA_PREFIX
    PATH_SUFFIXES include)
  if(NOT folder)
    set(missing ${missing} ${package} PARENT_SCOPE)
  endif()
endfunction()

braze_require_header(python3-dev Python.h)
braze_require_header(libfmt-dev fmt/format.h)
braze_require_header(libcli11-dev CLI/CLI.hpp)
braze_require_header(nlohmann-json3-dev nlohmann/json.hpp)
braze_require_header(libxxhash-dev xxhash.h)
braze_require_header(libdlpack-dev dlpack/dlpack.h)
braze_require_header(libprotozero-dev protozero/pbf_reader.hpp)
braze_require_header(libminizip-dev minizip/unzip.h)
braze_require_header(zlib1g-dev zlib.h)
braze_require_header(ocl-icd-opencl-dev CL/cl.h)

if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "Braze needs more system packages. On Debian or Ubuntu:\n"
    "  sudo apt-get install ${missing}\n"
    "To run on the CPU it also needs LLVM 16 or newer, such as libllvm19.")
endif()
