# A user's project with no C++ compiler enabled, which sees only what has been installed.
cmake_minimum_required(VERSION 3.22)
project(user C)

find_package(braze 0.1 REQUIRED)

add_executable(twice twice.c)
set_target_properties(twice PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(twice PRIVATE -Wall -Wpedantic -Werror)
target_link_libraries(twice PRIVATE braze::braze)

# Through a library of the user's. It is only linked, since it needs a GPU.
add_library(saxpy_main STATIC ../../../examples/kernels/saxpy.c)
target_link_libraries(saxpy_main PRIVATE braze::jit)
file(CONFIGURE OUTPUT empty.c CONTENT "")
add_executable(saxpy ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
target_link_libraries(saxpy PRIVATE saxpy_main)
