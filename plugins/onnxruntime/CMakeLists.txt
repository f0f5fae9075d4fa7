# An execution provider for onnxruntime 1.24 and later. It needs only that one's headers.

find_path(BRAZE_ONNXRUNTIME_HEADERS onnxruntime_ep_c_api.h
  HINTS ENV ONNXRUNTIME_ROOT
  PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session)
if(NOT BRAZE_ONNXRUNTIME_HEADERS)
  message(STATUS "Without onnxruntime's headers in ONNXRUNTIME_ROOT, its provider is not built")
  return()
endif()

add_library(braze_onnxruntime MODULE factory.cpp provider.cpp parts.cpp model_writer.cpp)
set_target_properties(braze_onnxruntime PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/braze)
target_include_directories(braze_onnxruntime PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(braze_onnxruntime SYSTEM PRIVATE ${BRAZE_ONNXRUNTIME_HEADERS})
target_compile_definitions(braze_onnxruntime
  PRIVATE ORT_API_MANUAL_INIT BRAZE_VERSION="${PROJECT_VERSION}")
target_link_libraries(braze_onnxruntime PRIVATE braze::braze)

# Braze's threads last as long as the process, so the library must outlive its registration.
file(CONFIGURE OUTPUT exports.map
  CONTENT "{ global: CreateEpFactories; ReleaseEpFactory; local: *; };")
target_link_options(braze_onnxruntime
  PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map LINKER:-z,nodelete)

if(TARGET braze_python)
  add_dependencies(braze_python braze_onnxruntime)
endif()
if(SKBUILD)
  install(TARGETS braze_onnxruntime DESTINATION braze COMPONENT python)
else()
  install(TARGETS braze_onnxruntime DESTINATION lib COMPONENT library)
endif()
