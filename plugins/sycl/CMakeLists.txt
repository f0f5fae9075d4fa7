# The SYCL driver: a project of its own, since it needs oneAPI's compiler and runtime.
#   cmake -S plugins/sycl -B build/sycl -DCMAKE_CXX_COMPILER=icpx
cmake_minimum_required(VERSION 3.22)
project(braze_sycl LANGUAGES CXX)

add_library(braze_sycl MODULE sycl.cpp)
set_target_properties(braze_sycl PROPERTIES CXX_STANDARD 20 CXX_VISIBILITY_PRESET hidden)
target_include_directories(braze_sycl PRIVATE ../../include)
target_compile_options(braze_sycl PRIVATE -fsycl -Wall -Wextra -Wno-missing-field-initializers)
target_link_options(braze_sycl PRIVATE -fsycl)
