#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string_view>

namespace braze::testing {

/// CI sets BRAZE_TEST_STRICT=1, having installed all that can be installed.
inline bool strict() {
  const char* value = std::getenv("BRAZE_TEST_STRICT");
  return value != nullptr && std::string_view(value) == "1";
}

}  // namespace braze::testing

/// Leaves a test that needs a package which is not installed. For missing hardware, use GTEST_SKIP.
#define BRAZE_SKIP_FOR_PACKAGE(reason)                                         \
  do {                                                                         \
    ASSERT_FALSE(::braze::testing::strict()) << "not installed: " << (reason); \
    GTEST_SKIP() << "not installed: " << (reason);                             \
  } while (false)
