# The package has the command in it.
if(NOT BRAZE_BUILD_TOOLS)
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
add_test(NAME installed COMMAND Python::Interpreter
  ${CMAKE_CURRENT_LIST_DIR}/package_test.py ${PROJECT_BINARY_DIR})
set(environment BRAZE_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache CMAKE_GENERATOR=${CMAKE_GENERATOR}
  CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER})
set_tests_properties(installed PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 1200)
