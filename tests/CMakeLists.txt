# The sources under tests/<folder> make one program, test_<folder>, linked to the layer of that name.

find_package(GTest REQUIRED)

add_custom_target(unit_tests)

function(braze_test folder)
  cmake_parse_arguments(test "" "" "LINKS" ${ARGN})
  string(REPLACE "/" "_" name ${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX /mock/)
  if(NOT sources)
    return()
  endif()

  add_executable(test_${name} ${sources})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src .)
  # Test bodies take far longer to optimise than to run.
  target_compile_options(test_${name} PRIVATE -O0)
  target_link_libraries(test_${name}
    PRIVATE $<TARGET_NAME_IF_EXISTS:braze_${name}> ${test_LINKS} GTest::gtest_main)

  add_dependencies(unit_tests test_${name})
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
    LABELS unit
    ENVIRONMENT BRAZE_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache
    TIMEOUT 1200)
endfunction()

braze_test(base)
braze_test(symbolic)

braze_test(device LINKS braze_api_jit braze_codegen)

braze_test(drivers/cpu)
file(GLOB llvm_folders /usr/lib/llvm-1[6-9] /usr/lib/llvm-2[0-9])
find_path(BRAZE_LLVM_HEADERS llvm-c/Core.h HINTS ${llvm_folders} PATH_SUFFIXES include REQUIRED)
target_include_directories(test_drivers_cpu SYSTEM PRIVATE ${BRAZE_LLVM_HEADERS})

braze_test(drivers/opencl LINKS braze_api_jit)
add_subdirectory(drivers/opencl/mock)

add_subdirectory(mock)
braze_test(drivers/gpu LINKS braze_api_jit braze_codegen mock_cuda)
target_compile_definitions(test_drivers_gpu
  PRIVATE MOCK_LIBRARIES="${CMAKE_CURRENT_BINARY_DIR}/mock/libraries")
find_path(BRAZE_CUDA_HEADERS nvrtc.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(BRAZE_CUDA_HEADERS)
  target_include_directories(test_drivers_gpu SYSTEM PRIVATE ${BRAZE_CUDA_HEADERS})
endif()
file(GLOB cudnn_folders ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/nvidia/cudnn/include)
find_path(BRAZE_CUDNN_HEADERS cudnn.h HINTS ${cudnn_folders})
if(BRAZE_CUDNN_HEADERS)
  target_include_directories(test_drivers_gpu SYSTEM PRIVATE ${BRAZE_CUDNN_HEADERS})
endif()

braze_test(jit)
braze_test(api/jit)

add_library(random_graph STATIC
  support/random_anchors.cpp support/random_control_flow.cpp support/random_draft.cpp
  support/random_generator.cpp support/random_graph.cpp support/shrink.cpp)
target_include_directories(random_graph PRIVATE ${PROJECT_SOURCE_DIR}/src .)
target_link_libraries(random_graph PUBLIC braze_reference)

braze_test(graph LINKS random_graph)
braze_test(reference)
braze_test(onnx LINKS braze_reference)

braze_test(loops)
braze_test(codegen LINKS braze_reference braze_api_jit)

braze_test(schedule LINKS braze_codegen braze_api_jit)
braze_test(fusion)
braze_test(compiler LINKS braze_reference)
braze_test(api/graph LINKS random_graph)
braze_test(api/bundles LINKS braze_api_graph mock_cuda)
braze_test(api/robustness LINKS braze_api_graph)

# Oclgrind reports races and stray accesses, but exits with 0 all the same.
find_program(BRAZE_OCLGRIND oclgrind)
if(BRAZE_OCLGRIND)
  add_test(NAME oclgrind COMMAND ${BRAZE_OCLGRIND} --data-races --local-mem-size 49152
    $<TARGET_FILE:test_api_graph>
    --gtest_filter=*Workloads*/opencl:*TransposesGoThroughTiles*/opencl:*MoreTilesDown*/opencl:*SmallAndLargeTiles*/opencl:*EveryFamily*/opencl:*CustomKernels*/opencl:*Anchored*/opencl)
  add_test(NAME oclgrind/schedule COMMAND ${BRAZE_OCLGRIND} --data-races --local-mem-size 49152
    $<TARGET_FILE:test_schedule> --gtest_filter=*ReusesItsSharedMemory*/opencl)
  set_tests_properties(oclgrind oclgrind/schedule PROPERTIES
    ENVIRONMENT "BRAZE_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache;BRAZE_TEST_STRICT=1"
    FAIL_REGULAR_EXPRESSION "data race;Invalid (read|write|memory);divergence;Unaligned"
    TIMEOUT 1200)
elseif("$ENV{BRAZE_TEST_STRICT}" STREQUAL 1)
  message(FATAL_ERROR "BRAZE_TEST_STRICT=1, but there is no oclgrind")
endif()

add_subdirectory(conformance)

add_library(faulty_plugin MODULE drivers/plugin/faulty.c)
target_include_directories(faulty_plugin PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(faulty_plugin PRIVATE TOY_PLUGIN="${BRAZE_TOY_PLUGIN}")
braze_test(drivers/plugin LINKS braze_api_jit)
add_dependencies(test_drivers_plugin toy_plugin faulty_plugin mock_cuda)
target_compile_definitions(test_drivers_plugin PRIVATE TOY_PLUGIN="${BRAZE_TOY_PLUGIN}"
  FAULTY_PLUGIN="$<TARGET_FILE:faulty_plugin>" NOT_A_PLUGIN="$<TARGET_FILE:mock_cuda>")

include(installed/tests.cmake)

find_package(Python REQUIRED COMPONENTS Interpreter)
add_test(NAME layers COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/scripts/check_layers.py
  ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/layers.txt)
add_test(NAME scripts/check_layers COMMAND Python::Interpreter
  ${CMAKE_CURRENT_SOURCE_DIR}/scripts/check_layers_test.py ${PROJECT_BINARY_DIR}/layers.txt)

if(BRAZE_SANITIZE)
  include(precompiled.cmake)
  # The sweeps of the schedules would spend most of an hour in the reference.
  set_property(TEST api_graph APPEND PROPERTY ENVIRONMENT
    GTEST_FILTER=PublicGraph.*:Lower.*:*CPrograms*/cpu:*.An*/cpu:*.Custom*/cpu:*.Random*/cpu)
  add_subdirectory(fuzz)
endif()
