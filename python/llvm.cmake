# libbraze_llvm.so: the part of LLVM that the CPU's driver calls, for a wheel to carry. It is cut
# from the static libraries, since the shared one has every target and needs Z3, ICU and more.

file(STRINGS ${PROJECT_SOURCE_DIR}/src/drivers/cpu/llvm_api.h functions REGEX "X\\(LLVM")
string(REGEX MATCHALL "X.LLVM[A-Za-z]+" functions "${functions}")
list(TRANSFORM functions REPLACE "^X." "")
foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
  list(APPEND functions LLVMInitializeX86${part} LLVMInitializeAArch64${part})
endforeach()

function(braze_ask_llvm variable)
  execute_process(COMMAND ${BRAZE_LLVM_CONFIG} --link-static ${ARGN}
    OUTPUT_VARIABLE answer COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${variable} ${answer} PARENT_SCOPE)
endfunction()
braze_ask_llvm(archives --libfiles passes irreader x86 aarch64)
braze_ask_llvm(system_libraries --system-libs)
braze_ask_llvm(version --version)

file(CONFIGURE OUTPUT llvm.map CONTENT "{ global: @functions@; local: *; };")
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(braze_llvm MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
list(TRANSFORM functions PREPEND LINKER:--undefined=)
target_link_options(braze_llvm PRIVATE ${functions}
  LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/llvm.map
  LINKER:--gc-sections,--as-needed,--no-undefined)
target_link_libraries(braze_llvm PRIVATE ${archives} ${system_libraries})
add_dependencies(braze_python braze_llvm)

install(TARGETS braze_llvm DESTINATION braze COMPONENT python)
string(REGEX MATCH "^[0-9]+" major ${version})
install(FILES /usr/share/doc/llvm-${major}-dev/copyright
  DESTINATION ${SKBUILD_METADATA_DIR}/licenses RENAME LLVM COMPONENT python)
# auditwheel adds the library, which LLVM's needs.
install(FILES /usr/share/doc/libzstd-dev/copyright
  DESTINATION ${SKBUILD_METADATA_DIR}/licenses RENAME zstd COMPONENT python)
