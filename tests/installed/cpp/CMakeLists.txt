# A user's project in C++, which sees only what has been installed.
cmake_minimum_required(VERSION 3.22)
project(user CXX)

find_package(braze 0.1 REQUIRED)
get_directory_property(targets IMPORTED_TARGETS)
list(SORT targets)
if(NOT targets STREQUAL "braze::braze;braze::jit")
  message(FATAL_ERROR "The package has the targets ${targets}")
endif()

add_executable(demo ../../../examples/demo.cpp)
target_link_libraries(demo PRIVATE braze::braze braze::jit)

add_executable(kernel kernel.cpp)
target_link_libraries(kernel PRIVATE braze::jit)
