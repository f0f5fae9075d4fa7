# A user's project, which sees only what has been installed.
cmake_minimum_required(VERSION 3.22)
project(user CXX)

find_package(braze 0.1 REQUIRED)
add_executable(demo ../../examples/demo.cpp)
target_link_libraries(demo PRIVATE braze::braze braze::jit)
