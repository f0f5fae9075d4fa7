# The package is assembled in <build>/python/braze, so PYTHONPATH=<build>/python imports it.
# -DPython_EXECUTABLE chooses the interpreter.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})

# nanobind is only sources, so -Dnanobind_ROOT may name the copy of any other interpreter.
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB})

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
# The stable ABI takes effect only if the wheel asks for it, as that of `make wheel` does.
nanobind_add_module(braze_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN braze ${sources})
set_target_properties(braze_python PROPERTIES
  OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/braze)
target_link_libraries(braze_python PRIVATE braze::braze)
# Other frameworks in the process have their own copies of what we link.
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit__core; local: *; };")
target_link_options(braze_python
  PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
set_source_files_properties(src/module.cpp PROPERTIES
  COMPILE_DEFINITIONS BRAZE_VERSION="${PROJECT_VERSION}")

file(GLOB_RECURSE package CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  braze/*.py braze/*.pyi braze/py.typed)
foreach(file ${package})
  configure_file(${file} ${file} COPYONLY)
endforeach()

if(SKBUILD)
  install(TARGETS braze_python braze_command DESTINATION braze COMPONENT python)
  install(PROGRAMS command.sh DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME braze COMPONENT python)
  if(BRAZE_LLVM_CONFIG)
    include(llvm.cmake)
  endif()
else()
  # As in pyproject.toml: what lets torch.compile find the back end with nothing installed.
  set(metadata ${CMAKE_CURRENT_BINARY_DIR}/braze-${PROJECT_VERSION}.dist-info)
  file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: braze\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\nbraze = braze._torch:backend\n")
endif()
