add_executable(kernel_runtime kernel_runtime.cpp)
target_link_libraries(kernel_runtime PRIVATE braze::jit ${CMAKE_DL_LIBS})

add_executable(tiny_call tiny_call.cpp)
target_link_libraries(tiny_call PRIVATE braze::braze)
