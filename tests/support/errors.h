#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "braze/error.h"

namespace braze::testing {

/// Whether `action` throws an Error of this kind whose message contains `cause`.
template <typename Action>
::testing::AssertionResult fails_with(ErrorKind kind, std::string_view cause, Action action) {
  try {
    action();
  } catch (const Error& error) {
    const bool matches = error.kind() == kind &&
                         std::string_view(error.what()).find(cause) != std::string_view::npos;
    return ::testing::AssertionResult(matches) << to_string(error.kind()) << ": " << error.what();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace braze::testing
