#pragma once

#include <gtest/gtest.h>

#include <numeric>
#include <optional>
#include <vector>

#include "braze/jit.h"
#include "braze/opencl.h"
#include "support/errors.h"
#include "support/skip.h"

namespace braze::testing {

/// The first OpenCL device. A test of a feature that it lacks checks that it says so instead.
class OpenCl : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      device_ = Device::open("opencl");
    } catch (const Error& error) {
      BRAZE_SKIP_FOR_PACKAGE(error.what());
    }
  }

  const Device& device() const { return *device_; }
  const opencl::Facts& facts() const { return opencl::facts(device()); }

 private:
  std::optional<Device> device_;
};

inline std::vector<float> counting(std::size_t count, float first = 0) {
  std::vector<float> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

inline constexpr const char* increment_source = R"(
__kernel void increment(__global float* x, int n) {
  if (get_global_id(0) < n) x[get_global_id(0)] += 1;
})";

inline void increment(const Tensor& x) {
  const Kernel kernel = x.device().compile(increment_source, "increment");
  kernel.launch(elements(x.element_count()), x, static_cast<int>(x.element_count()));
}

}  // namespace braze::testing

#define EXPECT_FAILS(kind, cause, statement) \
  EXPECT_TRUE(::braze::testing::fails_with(ErrorKind::kind, cause, [&] { statement; }))
