add_executable(saxpy saxpy.cpp)
target_link_libraries(saxpy PRIVATE braze::jit)

add_executable(saxpy_c saxpy.c)
target_link_libraries(saxpy_c PRIVATE braze::jit)
