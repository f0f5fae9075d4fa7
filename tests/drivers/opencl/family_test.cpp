#include "drivers/opencl/family.h"

#include <gtest/gtest.h>

namespace braze::opencl {
namespace {

TEST(OpenClFamily, IsKnownFromTheVendorOfAGpu) {
  const auto family_of = [](const char* vendor, bool is_gpu) {
    Facts facts;
    facts.is_gpu = is_gpu;
    identify(facts, vendor, "OpenCL 3.0");
    return facts.family;
  };
  EXPECT_EQ(family_of("Intel(R) Corporation", true), Family::intel);
  EXPECT_EQ(family_of("Advanced Micro Devices, Inc.", true), Family::amd);
  EXPECT_EQ(family_of("NVIDIA Corporation", true), Family::nvidia);
  EXPECT_EQ(family_of("Imagination Technologies", true), Family::other);
  EXPECT_EQ(family_of("Intel(R) Corporation", false), Family::other);
}

}  // namespace
}  // namespace braze::opencl
