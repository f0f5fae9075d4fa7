# A project of its own: cmake -S . -B build -DCMAKE_PREFIX_PATH=<where Braze is installed>
cmake_minimum_required(VERSION 3.22)
project(toy LANGUAGES C)

find_path(BRAZE_HEADERS braze/plugin.h REQUIRED)

add_library(toy MODULE toy.c toy_compiler.c toy_launch.c)
set_target_properties(toy PROPERTIES C_STANDARD 23 C_VISIBILITY_PRESET hidden)
target_compile_definitions(toy PRIVATE _GNU_SOURCE)
target_compile_options(toy PRIVATE -Wall -Wextra)
target_include_directories(toy PRIVATE ${BRAZE_HEADERS})
target_link_libraries(toy PRIVATE ${CMAKE_DL_LIBS})
