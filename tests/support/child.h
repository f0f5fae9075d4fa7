// Parts of a test that run in a forked process.
#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <exception>

namespace braze::testing {

/// The child may use EXPECT and ASSERT. One that hangs is ended after two minutes.
template <typename Body>
pid_t start_child(Body body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    try {
      body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    std::fflush(nullptr);
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  return child;
}

inline void finish_child(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0) << "the child failed";
}

template <typename Body>
void in_child(Body body) {
  finish_child(start_child(body));
}

}  // namespace braze::testing
