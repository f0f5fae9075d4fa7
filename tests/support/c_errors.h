#pragma once

#include <gtest/gtest.h>

#include <string>

#include "braze/braze.h"

namespace braze::testing {

/// Whether a call of the C API gave this status, and left a message that contains `cause`.
inline ::testing::AssertionResult refused(braze_status status, braze_status wanted,
                                          const char* cause) {
  const std::string message = braze_last_error();
  return ::testing::AssertionResult(status == wanted && message.find(cause) != message.npos)
         << status << ": " << message;
}

inline ::testing::AssertionResult succeeded(braze_status status) {
  return refused(status, BRAZE_OK, "");
}

}  // namespace braze::testing
