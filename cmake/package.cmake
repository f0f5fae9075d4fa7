# What `cmake --install` puts in place for find_package(braze).

include(CMakePackageConfigHelpers)

set_target_properties(braze_api_jit PROPERTIES EXPORT_NAME jit)
set(dependencies "find_dependency(Threads)")
if(NOT BRAZE_OPENCL_ONLY)
  set_target_properties(braze_api_graph PROPERTIES EXPORT_NAME braze)
  string(APPEND dependencies "\nfind_dependency(OpenMP COMPONENTS CXX)")
endif()

file(CONFIGURE OUTPUT braze-config.cmake @ONLY CONTENT [[
include(CMakeFindDependencyMacro)
@dependencies@
include(${CMAKE_CURRENT_LIST_DIR}/braze-targets.cmake)
]])
write_basic_package_version_file(braze-config-version.cmake COMPATIBILITY AnyNewerVersion)

install(DIRECTORY include/braze DESTINATION include COMPONENT headers)
install(EXPORT braze FILE braze-targets.cmake NAMESPACE braze:: DESTINATION lib/cmake/braze
  COMPONENT library)
install(FILES ${PROJECT_BINARY_DIR}/braze-config.cmake ${PROJECT_BINARY_DIR}/braze-config-version.cmake
  DESTINATION lib/cmake/braze COMPONENT library)
