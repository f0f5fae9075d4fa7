# Warnings, and the build accelerators that are used when they are installed.

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
if(BRAZE_WERROR)
  add_compile_options(-Werror)
endif()

if(PROJECT_IS_TOP_LEVEL)
  find_program(BRAZE_CCACHE ccache)
  if(BRAZE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    # Relative paths let checkouts in different folders share compiled objects. The locale must
    # not count, since Python gives pip's build one where the shell has none.
    set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
        CCACHE_SLOPPINESS=locale ${BRAZE_CCACHE})
  endif()

  include(CheckLinkerFlag)
  check_linker_flag(CXX -fuse-ld=mold BRAZE_HAS_MOLD)
  if(BRAZE_HAS_MOLD)
    add_link_options(-fuse-ld=mold)
  endif()
endif()

find_package(Threads REQUIRED)
