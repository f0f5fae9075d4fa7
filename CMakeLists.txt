cmake_minimum_required(VERSION 3.22)
project(braze VERSION 0.1.0 DESCRIPTION "A fusion compiler and kernel runtime" LANGUAGES C CXX)

option(BRAZE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(BRAZE_BUILD_TOOLS "Build the braze command" ${PROJECT_IS_TOP_LEVEL})
option(BRAZE_BUILD_EXAMPLES "Build the examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(BRAZE_BUILD_PYTHON "Build the Python module" OFF)
option(BRAZE_OPENCL_ONLY "Build only braze::jit, with OpenCL as its one driver" OFF)
option(BRAZE_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/toolchain.cmake)
include(cmake/layers.cmake)

add_subdirectory(src)
include(cmake/package.cmake)
if(BRAZE_OPENCL_ONLY)
  return()
endif()

if(BRAZE_BUILD_TOOLS)
  add_subdirectory(tools)
  install(TARGETS braze_command DESTINATION bin COMPONENT command)
endif()

if(BRAZE_BUILD_EXAMPLES)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()

if(BRAZE_BUILD_PYTHON)
  add_subdirectory(python)
endif()

add_subdirectory(plugins/onnxruntime)

if(BRAZE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
