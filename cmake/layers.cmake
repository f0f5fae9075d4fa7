# braze_layer(<folder> [USES <folder>...] [LINKS <library>...])
#
# Makes the folder of src/ a target, braze_<folder> with "_" for "/". USES names the layers whose
# headers it may include; each declaration is also written to layers.txt for the layer check.

file(WRITE ${PROJECT_BINARY_DIR}/layers.txt "")

function(braze_layer folder)
  cmake_parse_arguments(layer "" "" "USES;LINKS" ${ARGN})
  string(REPLACE "/" "_" target braze_${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.cpp)

  list(TRANSFORM layer_USES REPLACE "/" "_" OUTPUT_VARIABLE used)
  list(TRANSFORM used PREPEND braze_)
  list(JOIN layer_USES " " names)
  file(APPEND ${PROJECT_BINARY_DIR}/layers.txt "${folder} ${names}\n")

  add_library(${target} STATIC ${sources})
  target_include_directories(${target}
    PUBLIC ${PROJECT_SOURCE_DIR}/include
    PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PUBLIC ${used} PRIVATE ${layer_LINKS})
  target_compile_features(${target} INTERFACE cxx_std_20)

  # The layer and all below it: what an installed library is made of.
  set(closure ${target})
  foreach(below ${used})
    get_target_property(layers ${below} BRAZE_LAYERS)
    list(APPEND closure ${layers})
  endforeach()
  list(REMOVE_DUPLICATES closure)
  set_target_properties(${target} PROPERTIES BRAZE_LAYERS "${closure}")
endfunction()

# braze_digest(<variable> <pattern>...)
#
# Sets the variable to eight hexadecimal digits that change with the files that match.
function(braze_digest variable)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(digest "")
  foreach(file ${files})
    file(SHA256 ${file} part)
    string(SHA256 digest ${digest}${part})
  endforeach()
  string(SUBSTRING ${digest} 0 8 digest)
  set(${variable} ${digest} PARENT_SCOPE)
endfunction()
