# Tries what is installed from a user's project.

set(installed ${CMAKE_CURRENT_BINARY_DIR}/installed)
add_test(NAME install COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${installed})
add_test(NAME installed COMMAND ${CMAKE_CTEST_COMMAND}
  --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/installed ${installed}/user
  --build-generator ${CMAKE_GENERATOR} --build-options -DCMAKE_PREFIX_PATH=${installed}
  --test-command demo)
set_tests_properties(install PROPERTIES FIXTURES_SETUP package)
set_tests_properties(installed PROPERTIES FIXTURES_REQUIRED package
  ENVIRONMENT BRAZE_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache)
