add_executable(demo demo.cpp)
target_link_libraries(demo PRIVATE braze::braze)

find_package(nlohmann_json REQUIRED)
add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE braze::braze nlohmann_json::nlohmann_json)

add_subdirectory(kernels)
