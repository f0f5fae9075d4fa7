# Each .cpp here is a libFuzzer target, fuzz_<name>. `make fuzz` runs them.

set(coverage -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp
  -fsanitize-coverage-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/ignored.txt)
foreach(layer base jit drivers_cpu graph onnx fusion plan)
  target_compile_options(braze_${layer} PRIVATE ${coverage})
endforeach()

add_custom_target(fuzzers)
foreach(name bundle cache_entry graph_text npy onnx)
  add_executable(fuzz_${name} ${name}.cpp)
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
  target_compile_options(fuzz_${name} PRIVATE ${coverage})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz_${name} PRIVATE braze::braze)
  add_dependencies(fuzzers fuzz_${name})
endforeach()
target_sources(fuzz_npy PRIVATE ${PROJECT_SOURCE_DIR}/tools/npy.cpp ${PROJECT_SOURCE_DIR}/tools/files.cpp)
